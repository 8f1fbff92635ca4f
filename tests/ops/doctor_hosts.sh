#!/usr/bin/env bash
# weft doctor on two hosts in network namespaces, with two ranks on each and libfabric's tcp provider.
if [[ ! ${WEFT_TEST_ISOLATED:-} ]]; then
  export PATH=$PATH:/usr/sbin:/sbin
  isolate=(unshare --net --mount --pid --fork --kill-child --mount-proc)
  ((EUID == 0)) || isolate+=(--map-root-user)
  "${isolate[@]}" sh -c 'mount -t tmpfs none /run && ip netns add a && ip link add type veth' &&
    WEFT_TEST_ISOLATED=yes exec "${isolate[@]}" "$0"
  echo "skipped: this system allows no network namespaces with veth pairs"
  exit 77
fi
# shellcheck source=tests/ops/lib.sh
source "$(dirname "$0")/lib.sh"
need jq hostname

mount -t tmpfs none /run
for host in 1 2; do ip netns add "host$host" && ip -n "host$host" link set lo up; done
for rail in 0 1; do
  ip link add "rail$rail" netns host1 type veth peer "rail$rail" netns host2
  for host in 1 2; do
    ip -n "host$host" address add "10.77.$rail.$host/24" dev "rail$rail"
    ip -n "host$host" link set "rail$rail" addrgenmode none up
  done
  for host in 1 2; do eventually prints ' UP ' ip -n "host$host" -brief link show "rail$rail"; done
done

export NCCL_NET_PLUGIN=$build/libnccl-net-weft.so FI_PROVIDER=tcp OFI_NCCL_FORCE_NUM_RAILS=2
export WORLD_SIZE=4 MASTER_ADDR=10.77.0.1 MASTER_PORT=29500

# The hosts' names look like numbers.
four_ranks() {
  local rank host on_host
  for rank in 3 2 1 0; do
    host=$((rank / 2 + 1))
    # shellcheck disable=SC2016
    on_host=("RANK=$rank" ip netns exec "host$host" unshare --uts
      sh -c 'hostname "$0" && exec "$@"' "00$host")
    ((rank == 0)) || timeout 120 env "${on_host[@]}" "$weft" doctor --timeout "$2" &
  done
  doctor "$1" "${on_host[@]}" -- --timeout "$2"
  wait
}

echo "both rails work"
four_ranks 0 30
holds '.hosts == ["001", "001", "002", "002"]'
holds '[.findings[] | select(.check == "transfer") | [.status, .ranks]] == [range(2) | ["ok", [range(4)]]]'

echo "one rail drops everything, and every rank sends across it"
ip -n host1 neighbour replace 10.77.1.2 dev rail1 lladdr 02:00:00:00:00:99
four_ranks 1 5
finds ok transfer '^rail 0: verified between ranks'
finds failure transfer '^rail 1, rail1, to rank 2 \(002\): no connection'
holds '[.findings[] | select(.status == "failure")] | all(.message | startswith("rail 1, rail1, ")) and
  (map(.ranks[]) | unique) == [range(4)]'
