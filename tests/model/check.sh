#!/usr/bin/env bash
# usage: tests/model/check.sh [NAME=VALUE...]
#
# Searches every state of recovery.pml at several sizes, then shows that each of several flaws is
# found. With arguments, it makes one search with those sizes instead.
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
      ./pan -n -b -m1000 -w23
  } >log 2>&1 || fail "could not search $*"
}

# With -b, reaching the depth limit is an error too. So no run goes on for ever unnoticed.
holds() {
  search -O1 "$@"
  grep -q 'errors: 0$' log || fail "a property is violated with $*"
  if ! grep -q '^Full statespace search' log || grep -qi 'not completed\|too small\|memory exhausted' log; then
    fail "the search was cut short with $*"
  fi
  echo "holds in all $(awk '/states, stored/ { print $1 }' log) states: $*"
}

# breaks VIOLATIONS NAME=VALUE...
breaks() {
  local expected=$1 found
  shift
  search -O0 "$@"
  found=$(grep -m1 'assertion violated' log | grep -oE "$expected") || fail "no $expected with $*"
  echo "finds $found: $*"
}

if (($#)); then
  holds "$@"
  exit
fi

breaks write_after_release FLAW=NO_FENCE_AT_RECEIVER
breaks read_after_release FLAW=NO_FENCE_AT_SENDER
breaks 'wrong_bytes|peer_blamed' FLAW=NO_USE_COUNTS COMMS=1
breaks deadlock FLAW=NO_SETTLED COMMS=1
breaks endless_spreading FLAW=ADOPT_ONE_HIGHER
breaks 'wrong_bytes|peer_blamed|write_after_release' FLAW=KEEP_STRIPES COMMS=1 STRIPES=1

holds COMMS=1 MESSAGES=3 CELLS=1 STRIPES=1
holds COMMS=1 MESSAGES=3 CELLS=2 SLOTS=2
holds COMMS=2 MESSAGES=2 LATER_MESSAGES=1
