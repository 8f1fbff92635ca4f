#!/usr/bin/env bash
# weft doctor names the release of libfabric that verbs needs.
# shellcheck source=tests/ops/lib.sh
source "$(dirname "$0")/lib.sh"
need jq

export NCCL_NET_PLUGIN=$build/libnccl-net-weft.so

posing=("LD_PRELOAD=$build/tests/ops/libposing-fabric.so" ASAN_OPTIONS=verify_asan_link_order=0)
doctor 1 WEFT_TEST_MINOR=17 "${posing[@]}"
finds failure plugin 'verbs.* of libfabric 1.17 loses messages: use libfabric 1.18 or newer'
# Past the refusal, the pose does not hold up.
output=$(env WEFT_TEST_MINOR=18 "${posing[@]}" "$weft" doctor --verbose --timeout 5 2>&1) || true
has 'Using libfabric 1.18'
lacks 'loses messages'
