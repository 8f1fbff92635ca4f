tests_blackbox_SOURCES += \
  tests/faults/budgets.cc \
  tests/faults/chaos.cc \
  tests/faults/efa.cc \
  tests/faults/flat.h \
  tests/faults/job.h \
  tests/faults/kills.cc \
  tests/faults/lifetimes.cc \
  tests/faults/peers.cc \
  tests/faults/rails.cc \
  tests/faults/reuse.cc \
  tests/faults/soak.cc \
  tests/faults/sockets.cc \
  tests/faults/stalls.cc \
  tests/faults/time.h

suites += \
  tests/faults/tcp-dead-abort-fork.suite tests/faults/tcp+sendrecv-dead-abort-fork.suite \
  tests/faults/p5+cuda-dead-abort-fork-rails.suite \
  tests/faults/p5+cuda+thin+failover-dead-abort-rails.suite \
  tests/faults/p4d+cuda-dead-abort-rails.suite tests/faults/cxi+cuda-dead-abort-rails.suite \
  tests/faults/p5+cuda+thin+failover+impatient-chaos.suite \
  tests/faults/p4d+impatient-chaos.suite \
  tests/faults/p5-soak.suite tests/faults/cxi-soak.suite tests/faults/tcp-soak.suite
