libweft_a_SOURCES += \
  include/weft/stats/layout.h \
  include/weft/stats/publisher.h src/stats/publisher.cc \
  include/weft/stats/reader.h src/stats/reader.cc \
  include/weft/stats/records.h
