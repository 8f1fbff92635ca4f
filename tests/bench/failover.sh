#!/bin/bash
# A verified stream over four tcp rails survives losing one of them, and takes it back into use.
# shellcheck source=tests/bench/hosts.sh
source "$(dirname "$0")/hosts.sh"
require_tools jq nft

two_hosts_with_four_rails
ip netns exec host2 nft add table inet probe || skip "this kernel has no nftables"

# has_sent RAIL BYTES
has_sent() { (($(bytes_sent 1 "$1") > $2)); }
# carries RAIL: waits until it has sent more than a window's worth from now on.
carries() { eventually 30 has_sent "$1" $(($(bytes_sent 1 "$1") + (16 << 20))); }

# Rail 0 also carries the ranks' own rendezvous, which stays open.
drop_rail() {
  ip netns exec host2 nft -f - <<END
table inet cut {
  chain in { type filter hook input priority 0; iifname "rail$1" tcp sport != 7000 drop; }
  chain out { type filter hook output priority 0; oifname "rail$1" tcp dport != 7000 drop; }
}
END
}

rail=${RAIL:-0}
other=$(((rail + 1) % 4))
NCCL_DEBUG=WARN OFI_NCCL_RAIL_FAILOVER=1 bench_on_two_hosts -p stream -b 1M --seconds 35 --gaps \
  --rendezvous :7000 --json &
stream=$!

carries "$rail"
drop_rail "$rail"
echo "$SECONDS s: dropped rail $rail"
carries "$other"
carries "$other"
echo "$SECONDS s: the stream goes on"
ip netns exec host2 nft delete table inet cut
carries "$rail"
echo "$SECONDS s: rail $rail is back in use"

wait $stream || fail "the stream failed"
json_has '.results[0].wrong_bytes == 0'
complains "rail$rail"
cat "$err"
jq -r '"the longest pause was \(.results[0].longest_gap_us / 1000 | round) ms"' "$out"
