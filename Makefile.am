ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -I$(srcdir)/include -I$(srcdir)/src -I$(srcdir) \
  $(FABRIC_CPPFLAGS) $(HWLOC_CPPFLAGS) $(CUDA_CPPFLAGS) $(CATCH_CPPFLAGS)
AM_CXXFLAGS = -std=c++20 -fPIC -fvisibility=hidden -pthread -Wall -Wextra -Wshadow \
  $(WERROR_CXXFLAGS)

# Each folder's Makefile.inc adds to these.
bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
check_LIBRARIES =
noinst_HEADERS =
EXTRA_DIST = LICENSE README.md
CLEANFILES =
TESTS =
AM_TESTS_ENVIRONMENT =

# What the plugin and the tool share: everything below the transport.
noinst_LIBRARIES = libweft.a
libweft_a_SOURCES =

include src/Makefile.inc
include src/platform/Makefile.inc
include src/stats/Makefile.inc
include src/cli/Makefile.inc
include tests/Makefile.inc
include tests/sim/Makefile.inc
