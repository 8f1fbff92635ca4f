EXTRA_DIST += tests/fixtures/run tests/fixtures/sysfs docs/settings.md \
  tests/platform/nccl_topology tests/platform/topo.sh

if BUILD_TOOL
TESTS += tests/platform/topo.sh
endif

if HAVE_CATCH
check_PROGRAMS += tests/platform/platform_test
TESTS += tests/platform/platform_test
tests_platform_platform_test_SOURCES = tests/platform/harness.h tests/platform/harness.cc \
  tests/platform/settings_test.cc tests/platform/startup_test.cc tests/platform/topology_test.cc \
  tests/platform/defects_test.cc tests/platform/obstacles_test.cc tests/platform/terms_test.cc \
  tests/support/marks.cc
tests_platform_platform_test_LDADD = libweft.a libcatchmain.a $(CATCH_LIBS)

$(tests_platform_platform_test_OBJECTS): override CXXFLAGS += -O0

.PHONY: settings-doc
settings-doc: tests/platform/platform_test$(EXEEXT)
	WEFT_UPDATE_DOCS=1 srcdir=$(srcdir) tests/platform/platform_test '[docs]'
endif
