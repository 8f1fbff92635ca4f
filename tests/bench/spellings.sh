#!/bin/bash
# How the value of each kind of option may be spelt, and what it then means.
# shellcheck source=tests/bench/common.sh
source "$(dirname "$0")/common.sh"

# bench reports both sizes if they are in the wrong order, which spares a run.
size_is() {
  local spelling
  for spelling in "${@:2}"; do
    bench 2 -b "$spelling" -e 0
    complains "-b $1 is more than -e 0"
  done
}
size_is 10 10 010 +10 10.0 1e1 0xa 0XA ' 10' '10 ' 10b '10 B'
size_is 512 .5K 0.5k 0x200
size_is 1536 1.5K 1.5kb 1.5KiB 1.5kIb '1.5 K' ' 1.5K ' 15e-1K
size_is 27 0x1b
size_is 16384 0x10K
size_is 1048577 1048577
size_is 4194304 4M 4m 4MB 4MiB 4096K
size_is 1610612736 1.5G 1.5gib
size_is 2147483647 2147483647

# accepts OPTION VALUE...: the plugin is missing, so a run that gets past its options ends at once.
accepts() {
  local value
  for value in "${@:2}"; do
    bench 1 --ranks 1 --plugin /no/such.so "$1" "$value"
    complains 'cannot load the plugin'
  done
}
refuses() {
  local value
  for value in "${@:2}"; do
    bench 2 --ranks 1 --plugin /no/such.so "$1" "$value"
    grep -qF -- "\"$value\" is not" "$err" || fail "the errors do not name the value"
  done
}

accepts --minbytes 0 0K -0
refuses --minbytes '' ' ' K B 1Q 1KK 1iB '1K B' '1 0' 1T 2G 2147483648 -1 -1K 0.5 1.0001K nan inf 1,000 \
  17179869184G
accepts --iters 1 1e3 2.0 0x10 08 +5 ' 5 ' 2147483647
refuses --iters '' 0 -1 1.5 1K 5B 5x true nan inf 2147483648 4294967297 1e30
accepts --abi 6 012
refuses --abi 5 13 014
accepts --outstanding 32
refuses --outstanding 33
accepts --seconds 0.001 .5 1e-2 86400 '1 ' 0x1p-1
refuses --seconds '' 0 0.0009 86401 1s 1K nan inf
accepts --stepfactor 1.01 1073741824
refuses --stepfactor 1.009 1073741825
accepts --slow-below 0 1
refuses --slow-below -0.1 1.1
accepts --device host HOST Cuda
refuses --device '' gpu hos ' host'
accepts --pattern '' idle 'Stream, IDLE' ,stream,,idle,
refuses --pattern ring 'stream idle'
accepts --env A= A=b=c 'A=b,c d' 'A=[b]'
refuses --env A =b

# Only the last of a repeated option counts, but every --env does.
bench 2 -b x -b 1 -b=3 --minbytes=2K -e0
complains '-b 2048 is more than -e 0'
bench 1 --ranks 1 --plugin /no/such.so --device tpu --device host -p ring -p idle --json --json
complains 'cannot load the plugin'
bench 2 --env A=1 --env 'B' --env C=3
complains '"B" is not of the form'
bench 2 --env A=1 B=2
complains 'not expected: B=2'

exits 0 "$weft" stats --min-wait 1e-1 -p $$,$$ --pid $$
exits 2 "$weft" stats --min-wait -1 -p $$
exits 0 "$weft" top -n 1.0 -d .5 --view PEERS -p $$
exits 2 "$weft" top -d 0.4 -p $$
exits 2 "$weft" doctor --timeout 0.09
