EXTRA_DIST += tests/rigs tests/nccl
