#!/bin/sh
# A process can load the provider under one name only, and one that forks must have no threads yet.
set -e
for group in '[efa]' '[cxi]' '[processes]'; do
  timeout 300 tests/sim/selftest/selftest "$group"
done
