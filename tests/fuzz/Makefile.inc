# libFuzzer comes with clang, whichever compiler configure chose. scripts/fuzz builds and runs these.
FUZZ_CXX = clang++
fuzz_flags = -std=c++20 -O0 -gline-tables-only -D_GLIBCXX_ASSERTIONS -fno-sanitize-recover=all \
  -fsanitize=address,undefined -fsanitize-ignorelist=$(srcdir)/tests/fuzz/ignored.txt
fuzz_compile = $(FUZZ_CXX) $(fuzz_flags) $(DEFS) -I. $(AM_CPPFLAGS) $(CPPFLAGS) -c

# The transport and what it stands on. network.cc replaces libfabric and the housekeeper.
fuzzed_sources = \
  src/base/environment.cc src/base/invariant.cc src/base/log.cc src/base/settings.cc src/base/text.cc \
  src/fabric/address_book.cc src/fabric/closing.cc src/fabric/defects.cc src/fabric/forks.cc \
  src/fabric/domain.cc src/fabric/endpoint.cc src/fabric/handles.cc \
  src/memory/arena.cc src/memory/cache.cc src/memory/interval_tree.cc src/memory/registrar.cc \
  src/memory/rights.cc src/stats/publisher.cc \
  src/base/locked_memory.cc src/platform/nccl_environment.cc src/platform/terms.cc \
  src/engine/comm.cc src/engine/context.cc src/engine/device.cc \
  src/engine/failover.cc src/engine/liveness.cc src/engine/port.cc \
  src/engine/numbers.cc src/engine/registration.cc src/engine/setups.cc \
  src/engine/session.cc src/control/wire.cc src/engine/worker.cc \
  src/protocol/rdma/receiver.cc src/protocol/rdma/sender.cc src/protocol/rdma/stripes.cc \
  src/protocol/sendrecv/comms.cc

EXTRA_DIST += tests/fuzz/control.cc tests/fuzz/handle.cc tests/fuzz/network.cc \
  tests/fuzz/network.h tests/fuzz/require.h tests/fuzz/settings.cc tests/fuzz/settings.dict \
  tests/fuzz/ignored.txt tests/fuzz/control-hello-at-data-endpoint.input
CLEANFILES += fuzz/*.o fuzz/plugin.cc fuzz/handle fuzz/control fuzz/settings

fuzz_headers = $(shell find $(srcdir)/include $(srcdir)/tests/fuzz -name '*.h')

# One unit compiles several times faster than its parts.
fuzz/plugin.o: $(fuzzed_sources) $(fuzz_headers)
	$(AM_V_GEN)$(MKDIR_P) fuzz && printf '#include "%s"\n' $(fuzzed_sources) >fuzz/plugin.cc && \
	  $(fuzz_compile) -fsanitize=fuzzer-no-link -o $@ fuzz/plugin.cc \
	  -fsanitize-coverage-ignorelist=$(srcdir)/tests/fuzz/ignored.txt \
	  -Dusleep=weft_fuzz_usleep -Dclock_gettime=weft_fuzz_clock_gettime

fuzz/%.o: tests/fuzz/%.cc $(fuzz_headers)
	$(AM_V_GEN)$(MKDIR_P) fuzz && $(fuzz_compile) -o $@ $<

fuzz/handle fuzz/control fuzz/settings: fuzz/%: fuzz/%.o fuzz/plugin.o fuzz/network.o
	$(AM_V_GEN)$(FUZZ_CXX) $(fuzz_flags) -fsanitize=fuzzer -o $@ $^

fuzzers: fuzz/handle fuzz/control fuzz/settings
