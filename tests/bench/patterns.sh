#!/bin/bash
# Each pattern, comparison and report format, on loopback tcp.
# shellcheck source=tests/bench/common.sh
source "$(dirname "$0")/common.sh"
require_tools jq

bench 0 -b 0 -e 1m -f 32 -n 10
prints '^#.* size +iters +time +algbw +busbw +rate +#wrong$'
prints '^# Every byte of [0-9]+ messages was right'
sizes=$(awk '!/^#/ { printf "%s ", $1 }' "$out")
[[ $sizes == "0 1 32 1024 32768 1048576 0 1 32 1024 32768 1048576 " ]] || fail "the sizes are $sizes"

# The figures of a row follow from each other: a rank sends 2 peers x 3 comms x 2 threads at once.
bench 0 -p alltoall --ranks 3 --comms 3 -t 2 --outstanding 32 -b 1.5K -e 1.5KiB -n 200 --json
json_has '.results | length == 1 and .[0].size_bytes == 1536 and .[0].iterations == 200'
json_has '.results[0] | (.busbw_gb_s * .time_us * 1000 | round) == 12 * 1536'
json_has '.results[0] | (.algbw_gb_s / .busbw_gb_s * 100 | round) == 150'

# An odd rank sits out; a lone one talks to itself; a batch holds at most 4096 messages.
bench 0 --ranks 3 -e 8 -n 10 --abi 6 --env OFI_NCCL_PROTOCOL=sendrecv --json
json_has '.plugin.abi == 6 and (.hosts | length) == 3'
bench 0 --ranks 1 -e 8 -n 4097 -w 3 --gaps
prints '^# Every byte of 8200 messages'

bench 0 -p register,connect,idle --regions 100 --comms 2 -n 20 --json
json_has '.results | map(.pattern) == ["register", "connect", "idle"] and all(.time_us > 0)'
json_has '.results[1].bytes_per_comm > 0'

for bare in raw raw-write; do
  bench 0 --vs $bare -p pingpong,stream,alltoall -b 5 -e 80K -f 16384 -n 40 --rounds 2 --json
  json_has '.results | length == 6 and all(.vs.iterations == 80 and .vs.wrong_bytes == 0)'
done

# Each side has its own settings, and the ratio is ours over theirs: one side sleeps in irecv.
bench 0 --plugin "$PWD/tests/bench/libfaulty.so" --env INNER_PLUGIN="$PWD/libnccl-net-weft.so" \
  --env FAULT=slow --vs self --vs-env INNER_PLUGIN="$PWD/libnccl-net-weft.so" --vs-env FAULT=none \
  --ranks 1 -p stream -e 8 -n 20 --rounds 9 --json
json_has '.results[0] | .time_us > 1000 and .time_ratio.median > 1 and .iterations == 180'

bench 0 --pairwise --ranks 3 --env OFI_NCCL_FORCE_NUM_RAILS=2 -e 4K -n 4 --slow-below 0 --json
json_has '.pairwise | (.links | length == 12 and all(.gb_s > 0)) and .findings == []'

# An install tree still finds its plugin after it has been moved.
mkdir "$scratch/bin" "$scratch/lib"
cp "$weft" "$scratch/bin"
exits 1 "$scratch/bin/weft" bench
complains 'libnccl-net-weft.so is neither in'
libdir=$scratch/bin/$(sed -E 's/.* nor in (.*) from there.*/\1/' "$err")
if [[ $(realpath -m "$libdir") == "$(realpath "$scratch")"/* ]]; then
  install -D libnccl-net-weft.so "$libdir/libnccl-net-weft.so"
  exits 0 "$scratch/bin/weft" bench -e 8 -n 1
  prints "^# Plugin $(realpath "$libdir")/libnccl-net-weft.so"
fi

# Progress is for terminals only.
require_tools script
exits 0 script -qec "$weft bench -p stream -e 16" /dev/null
prints $'\r\e\\[K.*stream'
bench 0 -p stream -e 16
! grep -q $'\e' "$out" "$err" || fail "progress was written to a file"
