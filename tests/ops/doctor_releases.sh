#!/usr/bin/env bash
# weft doctor names the release of libfabric that a provider needs.
# shellcheck source=tests/ops/lib.sh
source "$(dirname "$0")/lib.sh"
need jq

root=$(realpath "$(dirname "$0")/../..")
export NCCL_NET_PLUGIN=$build/libnccl-net-weft.so

echo "verbs"
posing=("LD_PRELOAD=$build/tests/ops/libposing-fabric.so" ASAN_OPTIONS=verify_asan_link_order=0)
doctor 1 WEFT_TEST_MINOR=17 "${posing[@]}"
finds failure plugin 'verbs.* of libfabric 1.17 loses messages: use libfabric 1.18 or newer'
# Past the refusal, the pose does not hold up.
output=$(env WEFT_TEST_MINOR=18 "${posing[@]}" "$weft" doctor --verbose --timeout 5 2>&1) || true
has 'Using libfabric 1.18'
lacks 'loses messages'

echo "the real EFA provider"
if ! tests/blackbox 'The real EFA provider is possible' &>/dev/null; then
  echo "  not checked: it needs libfabric 1.22 or newer, both to build and to run"
  exit
fi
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
