libweft_a_SOURCES += \
  include/weft/base/environment.h src/base/environment.cc \
  include/weft/base/settings.h src/base/settings.cc \
  include/weft/platform/platform.h src/platform/platform.cc
