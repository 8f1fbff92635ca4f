weft_SOURCES += \
  src/cli/stats/command.cc \
  src/cli/stats/display.h src/cli/stats/display.cc \
  src/cli/stats/formats.h src/cli/stats/json.cc src/cli/stats/prometheus.cc src/cli/stats/text.cc \
  src/cli/stats/report.h src/cli/stats/report.cc
