#!/bin/bash
# One stream between two hosts is striped over all four of their links.
# shellcheck source=tests/bench/hosts.sh
source "$(dirname "$0")/hosts.sh"
require_tools jq

two_hosts_with_four_rails
bench_on_two_hosts -p stream -b 4M -n 32 -w 0 --json || fail "the stream failed"
json_has '.plugin.devices[0].rails | length == 4'
json_has '.results[0] | .iterations == 32 and .wrong_bytes == 0'

# An even share is 32 MiB. Control traffic alone comes nowhere near a quarter of that.
for rail in 0 1 2 3; do
  sent=$(bytes_sent 1 $rail)
  echo "rail $rail carried $sent bytes"
  ((sent > 8 << 20)) || fail "rail $rail carried too little"
done

unset FI_TCP_IFACE
OFI_NCCL_EXCLUDE_TCP_IF=rail1,rail3 OFI_NCCL_FORCE_NUM_RAILS=1 \
  exits 0 ip netns exec host1 "$weft" bench --ranks 1 -p stream -e 8 --json
json_has '[.plugin.devices[].rails[]] == ["rail0", "rail2"]'
