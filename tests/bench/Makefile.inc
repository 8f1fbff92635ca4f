bench_tests = tests/bench/errors.sh tests/bench/failover.sh tests/bench/gpu.sh \
  tests/bench/instructions.sh tests/bench/launchers.sh \
  tests/bench/pairwise.sh tests/bench/patterns.sh tests/bench/profiler.sh tests/bench/rails.sh
EXTRA_DIST += $(bench_tests) tests/bench/common.sh tests/bench/dmabuf.sh tests/bench/hosts.sh \
  tests/bench/instructions.tsv docs/bench.md scripts/bench \
  scripts/lib/bench/instructions.py scripts/lib/bench/main.py scripts/lib/bench/plots.py \
  scripts/lib/bench/rows.py scripts/lib/bench/tool.py

if BUILD_TOOL
TESTS += $(bench_tests)
if FABRIC_HAS_DMABUF
TESTS += tests/bench/dmabuf.sh
endif
check_PROGRAMS += tests/bench/libfaulty.so tests/bench/libprofiled.so tests/bench/libstillclock.so
tests_bench_libfaulty_so_SOURCES = tests/bench/faulty_plugin.cc
tests_bench_libfaulty_so_LDFLAGS = -shared
tests_bench_libprofiled_so_SOURCES = tests/bench/profiled_plugin.cc
tests_bench_libprofiled_so_LDFLAGS = -shared
tests_bench_libstillclock_so_SOURCES = tests/bench/still_clock.cc
tests_bench_libstillclock_so_LDFLAGS = -shared
endif
