#!/bin/bash
# --device cuda on the simulator, where GPU memory faults on CPU access and needs its flush.
# shellcheck source=tests/bench/common.sh
source "$(dirname "$0")/common.sh"
require_tools jq

on_gpu() {
  exits "$1" "$(dirname "$0")/../../scripts/simulate" --built . "$2" "$weft" bench \
    --device cuda -b 0 -e 1M -f 1024 -n 10 --json "${@:3}"
}

for profile in p4d cxi p5; do
  on_gpu 0 $profile
  json_has '.memory == "cuda" and (.results | length == 8 and all(.wrong_bytes == 0))'
done
if [[ $(jq '.plugin.devices[0].dmabuf' "$out") == true ]]; then
  WEFT_SIM_DMABUF=only on_gpu 0 p5 -p alltoall
else
  echo "skipped DMA-BUF: it needs libfabric 1.20 or newer"
fi

WEFT_SIM_GDR=0 on_gpu 1 p5
complains 'cannot use GPU memory'
on_gpu 1 p5 --gpu 99
complains 'cuDeviceGet failed'
