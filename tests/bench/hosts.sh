# shellcheck shell=bash
# Hosts in network namespaces. Source this first: it runs the test again in namespaces of its own,
# so that no link, mount or process outlives it and no packet can leave it.

if [[ ! ${WEFT_TEST_ISOLATED:-} ]]; then
  isolate=(unshare --net --mount --pid --fork --kill-child --mount-proc)
  ((EUID == 0)) || isolate+=(--map-root-user)
  if ! why=$(PATH=$PATH:/usr/sbin:/sbin "${isolate[@]}" sh -c 'mount -t tmpfs none /run &&
      ip netns add probe && ip link add br0 type bridge && ip link add type veth' 2>&1); then
    echo "skipped: cannot make network namespaces with veth pairs here: $why"
    exit 77
  fi
  WEFT_TEST_ISOLATED=yes exec "${isolate[@]}" "$0" "$@"
fi

# shellcheck source=tests/bench/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
mount -t tmpfs none /run
unset FI_TCP_IFACE
export OFI_NCCL_FORCE_NUM_RAILS=4

# Host N is hostN. Its link to rail R is railR, with the address 10.77.R.N.
add_host() {
  ip netns add "host$1"
  ip -n "host$1" link set lo up
}

raise_link() {
  ip -n "host$1" address add "10.77.$2.$1/24" dev "rail$2"
  ip -n "host$1" link set "rail$2" addrgenmode none up
}

# libfabric passes over an interface that is not yet running.
links_are_up() { [[ $(ip -n "host$1" -brief link | grep -c '^rail.* UP ') == "$2" ]]; }

two_hosts_with_four_rails() {
  local rail
  add_host 1
  add_host 2
  for rail in 0 1 2 3; do
    ip link add "rail$rail" netns host1 type veth peer "rail$rail" netns host2
    raise_link 1 "$rail"
    raise_link 2 "$rail"
  done
  eventually 10 links_are_up 1 4
  eventually 10 links_are_up 2 4
  root_address=10.77.0.1
}

# Runs weft bench on both hosts, and fails if either does. Host 1 sends and reports.
bench_on_two_hosts() {
  as_rank 1 2 ip netns exec host2 "$weft" bench "$@" 2>"$scratch/err2" &
  local status=0
  as_rank 0 2 ip netns exec host1 "$weft" bench "$@" >"$out" 2>"$err" || status=$?
  wait $! || status=$?
  cat "$scratch/err2" >>"$err"
  return $status
}

bytes_sent() { ip -n "host$1" -json -statistics link show "rail$2" | jq '.[0].stats64.tx.bytes'; }
