#!/bin/bash
# --device cuda on the simulator, where GPU memory faults on CPU access and needs its flush.
# shellcheck source=tests/bench/common.sh
source "$(dirname "$0")/common.sh"
require_tools jq

for profile in p4d cxi p5; do
  on_gpu 0 $profile
  json_has '.memory == "cuda" and (.results | length == 8 and all(.wrong_bytes == 0))'
done

WEFT_SIM_GDR=0 on_gpu 1 p5
complains 'cannot use GPU memory'
on_gpu 1 p5 --gpu 99
complains 'cuDeviceGet failed'
