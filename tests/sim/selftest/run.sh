#!/bin/sh
# A process can load the provider under one name only, and one that forks must have no threads yet.
set -e
for group in '[efa]' '[cxi]' '[processes]'; do
  timeout 300 tests/sim/selftest/selftest "$group"
done
# The provider reads these when it is loaded.
FI_CXI_RDZV_THRESHOLD=0 FI_CXI_RDZV_GET_MIN=0 FI_CXI_RDZV_EAGER_SIZE=0 \
  FI_CXI_DISABLE_NON_INJECT_MSG_IDC=1 timeout 300 tests/sim/selftest/selftest '[cxi-copies]'
