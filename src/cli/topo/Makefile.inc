weft_SOURCES += src/cli/topo/topo.cc
