TESTS += tests/install/tree.sh tests/install/gpu_check.sh
EXTRA_DIST += tests/install/checks.sh tests/install/tree.sh tests/install/gpu_check.sh \
  tests/install/packages.sh

if COMPAT_LINKS
AM_TESTS_ENVIRONMENT += export WEFT_COMPAT_LINKS=yes;
else
AM_TESTS_ENVIRONMENT += export WEFT_COMPAT_LINKS=no;
endif
