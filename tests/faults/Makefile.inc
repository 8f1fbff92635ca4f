tests_blackbox_SOURCES += \
  tests/faults/peers.cc \
  tests/faults/rails.cc \
  tests/faults/soak.cc \
  tests/faults/time.h
