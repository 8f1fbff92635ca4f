# shellcheck shell=bash
# shellcheck disable=SC2154  # the variables are shared with run and the other files here
# Real NCCL on the real EFA provider, while one NIC of one host fails and returns.

# Reads the device's line at each change of the link. The NIC must have carried data before and
# after each fault, and each fault must have struck operations.
expect_failover() {
  local changes
  changes=$(awk -F '[ :]+' '/^real-efa: .* operations held up$/ {
    printf "%s %s ", (down ? ($9 > 0 ? "struck" : "missed") : ($5 > 1e6 ? "used" : "idle")), $2
    down = $2 != "restore"
  }' "$folder/device")
  [[ $changes == 'used cut struck restore used silence struck restore used restore ' ]] ||
    die "the NIC's history is not that of two failovers: $changes"
  expect_warning "$1" 'Rail [0-9] \(NIC .* failed'
}

# survives RELEASE MACHINE NIC SCENARIO [OPTION...]: the device reports a cut well before the plugin
# would notice silence.
survives() {
  export OFI_NCCL_RAIL_FAILOVER=1 OFI_NCCL_RAIL_TIMEOUT=1 REAL_EFA_PATIENCE_MS=100 REAL_EFA_STATS=1
  local status=0
  export REAL_EFA_NICS=${REAL_EFA_NICS:-4} # those of the first GPU, so that NCCL has no choice
  nccl "$1" "efa-$2" --nic "$3" --gpus "${gpus[$2]%,*}" "${@:5}" "$4" 2>"$folder/device" || status=$?
  cat "$folder/device"
  ((status == 0)) || return "$status"
  expect_failover "$4"
  [[ $* != *--gdr* ]] || expect_remark "$4" GPUDirect
}

# The stream's receiver loses its device's only NIC.
spare_takes_over() {
  REAL_EFA_NICS=2 survives "$usual" p6-b200 0 faults-stream "$@"
  expect_log faults-stream 'Device 0 \(rdmap79s0\): 1 rail: rdmap79s0'
  expect_warning faults-stream 'Rail 0 \(NIC rdmap79s0\)'
}

group_failover() {
  local efa_libraries=${LD_LIBRARY_PATH:-}
  if [[ ! $efa_libraries ]]; then
    skip "put libfabric 2.1 or newer on LD_LIBRARY_PATH"
    return
  fi
  check p5-allreduce survives "$usual" p5 1 faults-allreduce
  check p5-first-rail survives "$usual" p5 0 faults-allreduce --ranks 3
  check p6-b200-stream spare_takes_over
}

# Part of the group efa.
failover_with_gpudirect() {
  local release
  for release in "$oldest" "$newest"; do
    check "failover-$release-allreduce" survives "$release" p5 1 faults-allreduce --gdr
    REAL_EFA_NICS=8 check "failover-$release-pxn" survives "$release" p5 0 faults-pxn --gdr \
      --ranks 4 --gpus "${gpus[p5]}"
  done
  check failover-p6-b200-stream spare_takes_over --gdr --dmabuf
}
