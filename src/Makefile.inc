libweft_a_SOURCES += \
  include/weft/base/error.h \
  include/weft/base/log.h src/base/log.cc \
  include/weft/base/text.h src/base/text.cc
