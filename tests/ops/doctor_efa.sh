#!/usr/bin/env bash
# weft doctor names the release of libfabric that the real EFA provider needs.
# shellcheck source=tests/ops/lib.sh
source "$(dirname "$0")/lib.sh"
need jq

root=$(realpath "$(dirname "$0")/../..")
export NCCL_NET_PLUGIN=$build/libnccl-net-weft.so

tests/blackbox 'The real EFA provider is possible' &>/dev/null ||
  skip "it needs libfabric 1.22 or newer, both to build and to run"

output=$(FI_PROVIDER=efa "$root/tests/rigs/real-efa/run" p4d "$weft" doctor --json) || true
finds ok provider 'fabric is efa '
release=$(grep -oE 'is libfabric [0-9.]+' <<<"$output" | cut -d ' ' -f 3)
for mended in 2.1 2.5; do
  if [[ $(sort -V <<<"$release"$'\n'$mended | head -n 1) == "$mended" ]]; then
    lacks "libfabric $mended or newer"
  else
    finds warning libfabric "libfabric $mended or newer.* => .*EFA installer"
  fi
done
