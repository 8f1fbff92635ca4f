libnccl_net_weft_so_SOURCES += \
  include/weft/protocol/sendrecv/format.h \
  include/weft/protocol/sendrecv/receiver.h src/protocol/sendrecv/receiver.cc \
  include/weft/protocol/sendrecv/sender.h src/protocol/sendrecv/sender.cc \
  include/weft/protocol/sendrecv/shared.h src/protocol/sendrecv/shared.cc
