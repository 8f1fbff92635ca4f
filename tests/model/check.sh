#!/usr/bin/env bash
# usage: tests/model/check.sh [NAME=VALUE...]
#
# Searches every state of recovery.pml at several sizes, and shows that each of several flaws is
# found there. With arguments, it makes one search with those sizes instead.
set -euo pipefail

for tool in spin gcc; do
  command -v "$tool" >/dev/null || { echo "skipped: $tool is not installed"; exit 77; }
done
model=$(realpath "$(dirname "$0")/recovery.pml")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp "$model" .

fail() {
  cat log
  echo "FAILED: $*"
  exit 1
}

# search OPTIMISATION NAME=VALUE...: every variable is global, so partial-order reduction is no help.
search() {
  local optimisation=$1
  shift
  {
    spin "${@/#/-D}" -a recovery.pml &&
      gcc "$optimisation" -w -DSAFETY -DNOREDUCE -DNOFAIR -DMEMLIM=8192 -o pan pan.c &&
      ./pan -n -b -m1000 -w22
  } >log 2>&1 || fail "could not search $*"
}

# With -b, reaching the depth limit is an error too.
holds() {
  sizes=("$@")
  search -O1 "$@"
  grep -q 'errors: 0$' log || fail "a property is violated with $*"
  if ! grep -q '^Full statespace search' log || grep -qi 'not completed\|too small\|memory exhausted' log; then
    fail "the search was cut short with $*"
  fi
  echo "holds in all $(awk '/states, stored/ { print $1 }' log) states: $*"
}

# breaks VIOLATIONS FLAW: at the sizes that have just held, so the flaw alone is to blame.
breaks() {
  local found
  search -O0 "FLAW=$2" "${sizes[@]}"
  found=$(grep -m1 'assertion violated' log | grep -oE "$1") || fail "no $1 with $2 ${sizes[*]}"
  echo "  $2 gives $found"
}

if (($#)); then
  holds "$@"
  exit
fi

# A slot is reused, and a second failure strikes during recovery.
holds MESSAGES=2 FAILURES=2
breaks write_after_release NO_FENCE
breaks deadlock NO_WAIT_BEFORE_REPAIR
breaks deadlock NO_TIME_OUT
breaks wrong_bytes NO_SEQUENCE_CHECK
breaks deadlock NO_CONFIRMED_DOUBTS
breaks deadlock NO_REPAIR_WHEN_APART
breaks 'counted_twice|write_after_release' DOUBTED_TWICE
breaks needless_close UP_WHILE_FENCING
breaks grant_overwritten REGRANT_UNCONFIRMED

# One rail runs while the other recovers, or both recover at once.
holds RAILS=2 MESSAGES=2 STRIPES=2
holds RAILS=2 SLOTS=2 EAGER=1 FAILURES=2

# The cell is reused.
holds MESSAGES=2 SLOTS=2 EAGER=1
breaks 'counted_twice|wrong_bytes' NO_SERIAL_CHECK
# So is a slot that it filled.
holds MESSAGES=3 SLOTS=2 EAGER=1 FAILURES=0
breaks grant_overwritten REGRANT_UNREAD

# A chain of four. When the first path fails, neither the third worker nor the fourth closes.
holds COMMS=3 FAULTY=0
breaks needless_close NO_DRAIN
breaks needless_close NO_EPOCH_CHECK
# When the second worker's NIC fails, the third closes, in the midst of traffic with the fourth.
holds COMMS=3 FAULTY=1 IDLE=2

# Two workers with a session each way, so that one hears of a close before the other.
holds COMMS=2 WORKERS=2 IDLE=1
