#!/usr/bin/env bash
# A skipped test or stage of CI says so and why, and under CI=true it fails.
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/../../scripts/lib/common.sh"
# shellcheck source=scripts/lib/check.sh
source "$root/scripts/lib/check.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# expect STATUS PATTERN COMMAND...
expect() {
  local output status=0
  output=$("${@:3}" 2>&1) || status=$?
  # shellcheck disable=SC2053  # it is a pattern
  [[ $status == "$1" && $output == $2 ]] || die "${*:3} with CI=$CI gave $status and: $output"
}

# one_test RESULT LOG: as automake leaves them.
one_test() {
  echo ":test-result: $1" >"$scratch/one.trs"
  echo "$2" >"$scratch/one.log"
  report_on "$scratch" one.suite
}

# one_stage SCRIPT: in a shell of its own, since -e does not hold inside "expect".
one_stage() {
  bash -ec 'source "$1"; verdict=0; run_stage one "$2" eval "$3" >/dev/null
    echo "${summary[0]}"; exit "$verdict"' stage "$root/scripts/lib/check.sh" "$scratch/log" "$1"
}

for CI in false true; do
  export CI
  if [[ $CI == true ]]; then on_skip=1 word=FAILED; else on_skip=0 word=skipped; fi

  expect 0 '1 passed, 0 failed' one_test PASS 'nothing was skipped'
  expect 1 '*the cause*0 passed, 1 failed' one_test FAIL 'the cause'
  expect 1 '*0 passed, 1 failed' one_test ERROR 'skipped: a part'
  expect $on_skip 'skipped one.suite: no tool*0 failed, 1 skipped' one_test SKIP 'skipped: no tool'
  expect $on_skip 'skipped one.suite: it gives no reason*' one_test SKIP ''
  expect $on_skip 'skipped part of one.suite: no tool*' one_test PASS $'ok\n  skipped: no tool'

  expect 0 'one* ok *' one_stage true
  expect 1 'one* FAILED *' one_stage 'false; true'
  expect $on_skip "one* $word *skipped: no tool" one_stage 'echo "skipped: no tool"; exit 77'
  expect $on_skip "one* $word *skipped a test: no tool" one_stage 'echo "skipped a test: no tool"'
  expect $on_skip "one* $word *" one_stage 'exit 77'
done
