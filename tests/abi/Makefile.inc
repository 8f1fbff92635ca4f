check_PROGRAMS += tests/abi/declarations
tests_abi_declarations_SOURCES = tests/abi/layout.cc tests/abi/result_codes.cc

TESTS += tests/abi/declarations tests/abi/exports.sh
EXTRA_DIST += tests/abi/exports.sh
