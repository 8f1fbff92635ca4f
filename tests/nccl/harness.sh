# shellcheck shell=bash
# shellcheck disable=SC2154  # run sets $root, $build, $plugin, $logs, $group and $wanted,
# and a group that uses the real EFA provider sets $efa_libraries
# Running tests on the real-NCCL rig, and counting their results.

passed=0 failed=() skipped=0
cxi_machine=slingshot

skip_all() {
  echo "skipped: $*"
  exit 77
}

skip() {
  echo "skipped $group: $*"
  ((++skipped))
}

# check NAME COMMAND...: one test. The command keeps its files in $folder, which stays on failure.
check() {
  local name=$group/$1 folder=$logs/$group/$1 start=$SECONDS status
  [[ $1 == *"$wanted"* ]] || return 0
  rm -rf "$folder"
  mkdir -p "$folder"
  echo "--- $name"
  set +e
  (
    set -e
    "${@:2}"
  )
  status=$?
  set -e
  case $status in
    0) echo "passed $name in $((SECONDS - start)) s"; ((++passed)); rm -rf "$folder" ;;
    77) echo "skipped $name, for the reason above"; ((++skipped)) ;;
    *) echo "FAILED $name; its logs are in $folder"; failed+=("$name") ;;
  esac
}

finish() {
  ((passed + ${#failed[@]} + skipped)) || die "no test has such a name"
  ((${#failed[@]} == 0)) || printf 'FAILED %s\n' "${failed[@]}"
  echo "$passed passed, ${#failed[@]} failed, $skipped skipped"
  ((${#failed[@]} == 0)) || exit 1
  ((skipped == 0)) || exit 77
}

# on NETWORK COMMAND...: NETWORK is tcp, a profile of the simulator, or efa- and one of the rig's.
on() {
  local machine=${1#efa-}
  case $1 in
    tcp) FI_PROVIDER=tcp "${@:2}" ;;
    efa-*)
      LD_LIBRARY_PATH=$efa_libraries \
        "$root/tests/fixtures/run" "$machine" "$root/tests/rigs/real-efa/run" "$machine" "${@:2}" ;;
    *) "$root/scripts/simulate" --built "$build" --machine "${machine/cxi/$cxi_machine}" "$@" ;;
  esac
}

# nccl RELEASE NETWORK [OPTION...] [SCENARIO...]: every scenario must pass.
nccl() {
  local library
  library=$("$root/tests/rigs/fetch" nccl "$1") || skip_all "cannot install NCCL $1"
  on "$2" "$root/tests/rigs/real-nccl/run" --plugin "$plugin" --nccl "$library" --logs "$folder" \
    --timeout 180 "${@:3}" | tee "$folder/verdicts"
}

# expect_error COMMAND...: its one scenario must end in an error of NCCL's, and not in success,
# wrong data, a hang or a crash.
expect_error() {
  local status=0
  "$@" || status=$?
  ((status != 77)) || return 77
  grep -Eq "^FAIL .* rank [0-9]+: (nccl[A-Z]|NCCL's proxy thread)" "$folder/verdicts" ||
    die "NCCL should have reported an error"
  echo "That error is the right result."
}

# expect_log SCENARIO REGEX: some rank's log must match.
expect_log() { grep -Eq -e "$2" "$folder/$1".*.log || die "no line in the logs of $1 matches: $2"; }

expect_warning() { expect_log "$1" "WARN NET/OFI.*($2)"; }

# expect_remark SCENARIO WORD: the scenario must have used that feature, such as GPUDirect.
expect_remark() {
  grep -Eq "^PASS $1 .* $2( |$)" "$folder/verdicts" || die "$1 ran without $2"
}
