if HAVE_CATCH
check_PROGRAMS += tests/unit/properties_test
TESTS += tests/unit/properties_test
tests_unit_properties_test_SOURCES = tests/unit/properties_test.cc tests/unit/transport_test.cc \
  tests/support/marks.cc
tests_unit_properties_test_LDADD = libweft.a libcatchmain.a $(CATCH_LIBS)

$(tests_unit_properties_test_OBJECTS): override CXXFLAGS += -O0
endif
