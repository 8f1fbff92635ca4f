tests_blackbox_SOURCES += \
  tests/contract/connections.cc \
  tests/contract/hardware.cc \
  tests/contract/registration.cc \
  tests/contract/startup.cc \
  tests/contract/traffic.cc
