#!/usr/bin/env bash
# The tool asks Weft's plugin for its facts, and reads the log only of a plugin that cannot answer.
# shellcheck source=tests/ops/lib.sh
source "$(dirname "$0")/lib.sh"
need jq

root=$(realpath "$(dirname "$0")/../..")
"$root/tests/fixtures/run" desktop true || skip "the fixture machines cannot be mounted"
export INNER_PLUGIN=$build/libnccl-net-weft.so WEFT_SIM_NICS=8 WEFT_SIM_RELEASE=1.22 WEFT_SIM_GDR=0
export FI_EFA_USE_DEVICE_RDMA=1 # or a build on headers older than 1.18 has no native writes
p5=("$root/scripts/simulate" --built "$build" p5)

# The first passes on Weft's facts but not its log, and the second the reverse.
for plugin in "$build"/tests/ops/libnccl-net-{mute,factless}.so; do
  echo "$plugin"
  doctor 1 "${p5[@]}" -- --plugin "$plugin"
  finds ok plugin '\(Weft [0-9.]+, '
  finds ok provider '^efa, fabric is efa \(found 8 nics\) =>'
  finds ok protocol '^RDMA \([^()]+\) =>'
  finds warning libfabric 'libfabric 2.5 or newer'
  finds warning libfabric 'libfabric 2.1 or newer'
  finds failure gpudirect 'host memory: .+ => '
  finds ok rails '^device 1 \(rdmap97s0\), .*: rdmap97s0( rdmap[0-9]+s0){3} =>'
  finds ok transfer '^rail 3: verified .* on rdmap[0-9]+s0, rdmap[0-9]+s0 =>'

  output=$("${p5[@]}" "$weft" bench --plugin "$plugin" --ranks 1 -p stream -e 8 -n 1 --json)
  holds '.plugin.devices | map(.rails | length) == [4, 4]'
done
