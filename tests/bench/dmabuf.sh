#!/bin/bash
# --device cuda on the simulator, where GPU memory can be registered only through DMA-BUF.
# shellcheck source=tests/bench/common.sh
source "$(dirname "$0")/common.sh"
require_tools jq

tests/blackbox 'DMA-BUF is possible' >/dev/null ||
  skip "DMA-BUF needs Linux 5.12, and libfabric 1.20 both to build and to run"

WEFT_SIM_DMABUF=only on_gpu 0 p5 -p alltoall
json_has '.plugin.devices[0].dmabuf and (.results | length > 0 and all(.wrong_bytes == 0))'
