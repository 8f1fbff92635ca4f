#!/bin/bash
# The plugin's instructions have not risen over those in instructions.tsv, and failover adds under
# 3% to them. After a deliberate change, run this in the build folder with --record.
# shellcheck source=tests/bench/common.sh
source "$(dirname "$0")/common.sh"
require_tools python3 valgrind
[[ -x tests/bench/count ]] || skip "tests/bench/count is not built; it needs valgrind/callgrind.h"

made_with() { sed -n "s/^$1 = //p" Makefile; }
flags="$(made_with CXXFLAGS) $(made_with PLUGIN_CXXFLAGS)"
[[ $flags == "-g -O2 -flto=auto" ]] || skip "the counts hold for the default flags, not for $flags"

# Distributions patch their compilers and change their defaults, so the whole version line counts.
compiler=$($(made_with CXX) --version | sed -n '1s/^[^ ]* //p')
python3 -B "$(dirname "$0")/../../scripts/lib/bench/instructions.py" --build . \
  --compiler "$compiler" "$@"
