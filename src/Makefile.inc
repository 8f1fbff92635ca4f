libweft_a_SOURCES += \
  include/weft/base/checksum.h \
  include/weft/base/clock.h \
  include/weft/base/error.h \
  src/base/fabric_symbols.cc \
  include/weft/base/invariant.h src/base/invariant.cc \
  include/weft/base/limits.h \
  include/weft/base/locked_memory.h src/base/locked_memory.cc \
  include/weft/base/log.h src/base/log.cc \
  include/weft/base/mark.h \
  include/weft/base/pool.h \
  include/weft/base/random.h \
  include/weft/base/spin_lock.h \
  include/weft/base/text.h src/base/text.cc \
  include/weft/fabric/address.h \
  include/weft/fabric/capabilities.h \
  include/weft/fabric/defects.h src/fabric/defects.cc \
  include/weft/fabric/discovery.h src/fabric/discovery.cc \
  include/weft/fabric/domain.h src/fabric/domain.cc \
  include/weft/fabric/handles.h src/fabric/handles.cc \
  include/weft/fabric/providers.h src/fabric/providers.cc \
  include/weft/memory/accelerator.h src/memory/accelerator.cc src/memory/cuda.cc \
  include/weft/memory/interval_tree.h src/memory/interval_tree.cc \
  include/weft/memory/rights.h src/memory/rights.cc \
  include/weft/control/channel.h \
  include/weft/engine/numbers.h src/engine/numbers.cc \
  include/weft/protocol/rdma/format.h \
  include/weft/protocol/rdma/stripes.h src/protocol/rdma/stripes.cc \
  include/weft/control/wire.h src/control/wire.cc

# The plugin is linked as a program, so that the build needs no libtool.
pluginexecdir = $(libdir)
pluginexec_PROGRAMS = libnccl-net-weft.so
libnccl_net_weft_so_SOURCES = \
  include/weft/fabric/address_book.h src/fabric/address_book.cc \
  include/weft/fabric/closing.h src/fabric/closing.cc \
  include/weft/fabric/endpoint.h src/fabric/endpoint.cc \
  include/weft/fabric/forks.h src/fabric/forks.cc \
  include/weft/fabric/operation.h \
  include/weft/memory/arena.h src/memory/arena.cc \
  include/weft/memory/cache.h src/memory/cache.cc \
  include/weft/memory/registrar.h src/memory/registrar.cc \
  include/weft/nccl/abi.h \
  include/weft/nccl/alias.h src/nccl/alias.cc \
  include/weft/nccl/facts.h src/nccl/facts.cc \
  src/nccl/loading.cc \
  include/weft/nccl/calls.h src/nccl/setup.cc src/nccl/tables.cc src/nccl/transfer.cc \
  include/weft/engine/allowance.h \
  include/weft/engine/comm.h src/engine/comm.cc \
  include/weft/engine/context.h src/engine/context.cc \
  include/weft/engine/device.h src/engine/device.cc \
  include/weft/engine/fault.h \
  include/weft/engine/housekeeper.h src/engine/housekeeper.cc \
  include/weft/engine/port.h src/engine/port.cc \
  include/weft/protocol/rdma/receiver.h src/protocol/rdma/receiver.cc \
  include/weft/protocol/rdma/sender.h src/protocol/rdma/sender.cc \
  include/weft/engine/registration.h src/engine/registration.cc \
  include/weft/engine/request.h \
  include/weft/engine/runtime.h src/engine/runtime.cc \
  include/weft/protocol/sendrecv/comms.h src/protocol/sendrecv/comms.cc \
  include/weft/engine/session.h src/engine/session.cc \
  src/engine/failover.cc src/engine/liveness.cc \
  include/weft/engine/setups.h src/engine/setups.cc \
  include/weft/engine/staging.h \
  include/weft/engine/unconfirmed.h \
  include/weft/engine/worker.h src/engine/worker.cc
# Packing neighbouring stores into vectors only lengthens the data path.
libnccl_net_weft_so_CXXFLAGS = $(AM_CXXFLAGS) $(PLUGIN_CXXFLAGS) -fno-tree-vectorize
# NCCL 2.22 unloads a plugin and then uses it again without init, hence nodelete.
libnccl_net_weft_so_LDFLAGS = -shared -Wl,-z,nodelete \
  -Wl,--version-script=$(srcdir)/src/nccl/exports.map $(PLUGIN_LDFLAGS)
libnccl_net_weft_so_LDADD = libweft.a $(FABRIC_LIBS)
EXTRA_libnccl_net_weft_so_DEPENDENCIES = $(srcdir)/src/nccl/exports.map
EXTRA_DIST += src/nccl/exports.map
