TESTS += tests/model/check.sh
EXTRA_DIST += tests/model/check.sh tests/model/recovery.pml
