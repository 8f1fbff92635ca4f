weft_SOURCES += src/cli/top/command.cc src/cli/top/terminal.h src/cli/top/terminal.cc
