#!/bin/bash
# The tool passes a profiler callback and parent events, as NCCL always does.
# shellcheck source=tests/bench/common.sh
source "$(dirname "$0")/common.sh"

export INNER_PLUGIN=$PWD/libnccl-net-weft.so
bench 0 --plugin "$PWD/tests/bench/libprofiled.so" -p pingpong,stream,idle -e 8 -n 10
exits 0 "$weft" doctor --plugin "$PWD/tests/bench/libprofiled.so"
prints 'rail 0: verified'
