# A test program that steers the simulator adds $(SIM_LIBS) to its LDADD and its DEPENDENCIES, and
# $(SIM_LDFLAGS) to its LDFLAGS.
SIM_LIBS = tests/sim/libweftsim-fi.so tests/sim/libcuda.so.1
SIM_LDFLAGS = -Wl,-rpath,$(abs_builddir)/tests/sim

noinst_HEADERS += tests/sim/control.h tests/sim/driver.h
