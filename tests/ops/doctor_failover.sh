#!/usr/bin/env bash
# What weft doctor says of failover, on the simulated fabric and the fixture machines.
# shellcheck source=tests/ops/lib.sh
source "$(dirname "$0")/lib.sh"
need jq

root=$(realpath "$(dirname "$0")/../..")
"$root/tests/fixtures/run" desktop true || skip "the fixture machines cannot be mounted"
export NCCL_NET_PLUGIN=$build/libnccl-net-weft.so OFI_NCCL_RAIL_FAILOVER=1

# examine ARGUMENT...: those of scripts/simulate. The status depends on the machine's memory limit,
# and one warning on its libfabric.
examine() {
  output=$("$root/scripts/simulate" --built "$build" "$@" "$weft" doctor --json \
    --timeout "${timeout_s:-30}") || true
  holds 'all(.findings[]; .check != "log" or (.message | test("^libfabric API .* too old for EFA")))'
}
count_is() { holds "[.findings[] | select(.check == \"failover\")] | length == $1"; }

echo "two devices of one rail under one switch"
examine --machine p6-b200 p5en
finds ok failover '^device 0 \(rdmap79s0\) would fail over to the spare NIC rdmap80s0 '
finds ok failover '^device 1 \(rdmap80s0\) would fail over to the spare NIC rdmap79s0 '
finds ok transfer 'rail 0: verified .* on rdmap79s0, rdmap80s0'
count_is 2
OFI_NCCL_RAIL_FAILOVER=0 examine --machine p6-b200 p5en
count_is 0

echo "the spare does not hide a dead NIC"
WEFT_SIM_FAULTS=kill:0@0ops timeout_s=5 examine --machine p6-b200 p5en
finds failure transfer '^rail 0, rdmap79s0, '
finds ok transfer 'rail 0: verified .* on rdmap80s0 '

echo "no spare"
WEFT_SIM_NICS=1 examine --machine p6-b200 p5en
finds warning failover '^device 0 .* no spare, so it has no failover => .*PCIe switch'
count_is 1

echo "several rails"
WEFT_SIM_NICS=4 examine p5
finds ok failover '^device 0 .* among its 4 NICs'
count_is 1

echo "sendrecv"
examine p4d
finds warning failover '^the sendrecv protocol has no failover'
count_is 1

echo "a libfabric that is too old for it"
FI_EFA_USE_DEVICE_RDMA=1 WEFT_SIM_NICS=4 WEFT_SIM_RELEASE=1.22 examine p5
finds warning failover '^Failover needs libfabric 2.1 or newer.* => .*EFA installer'
