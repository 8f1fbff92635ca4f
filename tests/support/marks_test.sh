#!/usr/bin/env bash
# marks-reached finds each kind of mark that could go untested, and the test programs feed it.
set -euo pipefail

checker=$(realpath "$(dirname "$0")/marks-reached")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/src"

WEFT_TEST_MARKS=$scratch/record tests/blackbox '[marks]'

# verdict STATUS PATTERN SOURCE
verdict() {
  local status=0 output
  echo "$3" >"$scratch/src/code.cc"
  output=$("$checker" "$scratch/record" "$scratch/src" 2>&1) || status=$?
  if ((status != $1)) || [[ $output != *"$2"* ]]; then
    echo "FAILED: on '$3' the status is $status, and the output: $output"
    exit 1
  fi
}

verdict 0 'all 2 marks' $'mark("on-many-threads");\nif (x) weft::mark("before-a-kill");'
verdict 0 'all 0 marks' 'bookmark(x); page.mark(y);  // mark("in-a-comment")'
verdict 1 'code.cc:2: no test reached never' $'mark("on-many-threads");\nmark("never");'
verdict 1 'no test reached on-many' 'mark("on-many");'
verdict 1 'no test reached second' 'x ? mark("on-many-threads") : mark("second");'
verdict 1 'also the mark at' $'mark("before-a-kill");\nmark("before-a-kill");'
verdict 1 'must be a literal' 'mark(x ? "on-many-threads" : "never");'
verdict 1 'must be a literal' $'mark(\n"never");'
rm "$scratch/record"
verdict 1 'no test has run' ''
