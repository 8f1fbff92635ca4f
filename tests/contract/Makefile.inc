tests_blackbox_SOURCES += \
  tests/contract/connections.cc \
  tests/contract/guards.cc \
  tests/contract/hardware.cc \
  tests/contract/loading.cc \
  tests/contract/registration.cc \
  tests/contract/remapping.cc \
  tests/contract/remedies.cc \
  tests/contract/sizes.cc \
  tests/contract/startup.cc \
  tests/contract/traffic.cc

suites += \
  tests/contract/tcp.suite tests/contract/tcp+sendrecv.suite tests/contract/tcp+4rails+thin.suite \
  tests/contract/shm.suite tests/contract/shm+sendrecv.suite \
  tests/contract/p4d.suite tests/contract/p4d+cuda.suite \
  tests/contract/p5+consume.suite tests/contract/p5+cuda+thin.suite tests/contract/p5+dmabuf.suite \
  tests/contract/p5+cuda+failover.suite \
  tests/contract/p5en.suite tests/contract/p5en+cuda.suite \
  tests/contract/cxi.suite tests/contract/cxi+cuda.suite \
  tests/contract/null.suite tests/contract/null+cuda.suite \
  tests/contract/p5+cuda+thin-seeds.suite tests/contract/p5en+consume-seeds.suite \
  tests/contract/p4d+cuda-seeds.suite tests/contract/cxi+cuda-seeds.suite \
  tests/contract/p5+cuda-sweep.suite tests/contract/p4d+cuda-sweep.suite \
  tests/contract/cxi+cuda-sweep.suite \
  tests/contract/tcp-huge.suite tests/contract/p4d+emulated-huge.suite \
  tests/contract/tcp+sendrecv-huge.suite
suites += tests/contract/p5+cuda-guards.suite tests/contract/cxi-guards.suite
