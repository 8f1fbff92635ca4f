#!/usr/bin/env bash
# scripts/gpu-check's verdicts, with stand-ins for nvidia-smi and PyTorch that replay NCCL's log.
set -euo pipefail
# shellcheck source=tests/install/checks.sh
source "$(dirname "$0")/checks.sh"

cat >"$scratch/nvidia-smi" <<'STUB'
#!/bin/sh
echo "$GPUS"
STUB
cat >"$scratch/python" <<'STUB'
#!/bin/sh
[ "$1" != -c ] || exit 0
for route in $ROUTES; do
  echo "host:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via $route"
done >"$NCCL_DEBUG_FILE"
[ "$2" != "$FAILING_RANK" ]
STUB
chmod +x "$scratch/nvidia-smi" "$scratch/python"
export GPUS="GPU 0: NVIDIA A100 (UUID: GPU-0)" ROUTES="NET/Weft/0 NET/Weft/0/GDRDMA" FAILING_RANK=

# verdict STATUS TEXT
verdict() {
  local output status=0
  output=$(PATH=$scratch:$PATH PYTHON=$scratch/python TMPDIR=$scratch \
    "$(dirname "$0")/../../scripts/gpu-check" "$0" 2>&1) || status=$?
  echo "$output"
  equal "$status" "$1" && [[ $output == *"$2"* ]]
}

check "passes through the plugin" verdict 0 "passed:"
GPUS="No devices were found" check "skips without a GPU" verdict 0 "skipped:"
ROUTES=NET/Socket/0 check "fails on sockets" verdict 1 "another transport: via NET/Socket/0"
ROUTES="NET/Weft/0 SHM/direct/direct" check "fails on a mix" verdict 1 "another transport: via SHM"
ROUTES='' check "fails with no connection" verdict 1 "logged no connection"
FAILING_RANK=1 check "fails with a rank" verdict 1 "rank 1 failed"
finish
