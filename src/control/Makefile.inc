libweft_a_SOURCES += \
  include/weft/control/backoff.h \
  include/weft/control/channel.h src/control/channel.cc \
  include/weft/control/handshake.h \
  include/weft/control/liveness.h src/control/liveness.cc \
  include/weft/control/rail_health.h src/control/rail_health.cc \
  include/weft/control/timing.h \
  include/weft/control/wire.h src/control/wire.cc
