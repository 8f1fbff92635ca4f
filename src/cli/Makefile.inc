include src/driver/Makefile.inc

if BUILD_TOOL
bin_PROGRAMS += weft
endif
weft_SOURCES = src/cli/command.h src/cli/main.cc
weft_LDADD = libweftdriver.a libweft.a $(FABRIC_LIBS)

# Each subcommand adds to weft_SOURCES.
