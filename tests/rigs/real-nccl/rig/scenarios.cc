#include "rig/scenarios.h"

#include <unistd.h>

#include <cstdlib>

#include "cuda/devices.h"
#include "kernel/kernel.h"
#include "rig/failure.h"
#include "rig/steps.h"

namespace rig {
namespace {

// These two launch no kernel, so they should suit any NCCL release.
void init(World& world) { Communicator::create(world).destroy(); }
void abort_idle(World& world) { Communicator::create(world).abort(); }

// NCCL 2.22 and 2.28 unload the plugin with the last communicator and reload it for the next;
// 2.22 then does not call init again.
void reinit(World& world) {
  for (int i = 0; i < 3; ++i) {
    auto comm = Communicator::create(world);
    some_traffic(comm);
    comm.destroy();
  }
}

// The children outlive their parent.
void split(World& world) {
  auto parent = Communicator::create(world);
  auto reversed = parent.split(0, -world.rank);
  auto half = parent.split(world.ranks >= 4 ? world.rank % 2 : 0, world.rank);
  for (auto* comm : {&parent, &reversed, &half}) some_traffic(*comm);
  parent.destroy();
  for (auto* comm : {&reversed, &half}) {
    some_traffic(*comm);
    comm->destroy();
  }
}

// Aborts with receives that nobody will answer; a second communicator must not notice.
void abort_busy(World& world) {
  auto bystander = Communicator::create(world), comm = Communicator::create(world);
  Buffers buffers(4 * MiB);
  some_traffic(bystander);
  some_traffic(comm);
  world.barrier();
  NCCL(Recv(buffers.output, 4 * MiB, ncclChar, comm.neighbour(-1), comm.handle, comm.stream));
  usleep(200'000);  // for the proxy to post them
  if (const char* seconds = std::getenv("RIG_STALL_S")) sleep(std::stoi(seconds));
  if (cudaStreamQuery(comm.stream) == cudaSuccess) throw Failure("received what nobody sent");
  world.barrier();
  comm.abort();
  some_traffic(bystander);
  bystander.destroy();
}

void send_recv(World& world) {
  auto comm = Communicator::create(world);
  Buffers buffers(17 * MiB);
  for (size_t bytes : {0, 1, 7, 64, 4095, 0, 8192, 65'537, 131'072, 1'000'003})
    pass_along(comm, buffers, bytes);
  pass_along(comm, buffers, 16 * MiB + 5);
  comm.destroy();
}

void alltoall(World& world) {
  auto comm = Communicator::create(world);
  Buffers buffers(world.ranks * 3 * MiB);
  for (size_t bytes : {0, 3, 4096, 200'001, 3'000'000}) all_to_all(comm, buffers, bytes);
  all_to_all(comm, buffers, 1001, 100);  // more work than fits in a kernel's arguments
  comm.destroy();
}

void allreduce(World& world) {
  auto comm = Communicator::create(world);
  Buffers buffers(12 * MiB);
  for (size_t count : {1, 5, 1024, 33'333, 262'144, 3'000'001}) all_reduce(comm, buffers, count);
  comm.destroy();
}

// More connections at once than a loopback's speed would earn.
void many_channels(World& world) {
  auto comm = Communicator::create(world);
  Buffers buffers(world.ranks * 4 * MiB);
  all_to_all(comm, buffers, 2 * MiB + 1);
  for (size_t count : {100'001, 2'000'003}) all_reduce(comm, buffers, count);
  comm.destroy();
}

// With a plugin that takes GPU memory, NCCL hands it the user's buffers in place of its own.
void registered(World& world) {
  auto comm = Communicator::create(world);
  for (int i = 0; i < 2; ++i) {  // the second pair of buffers tends to reuse the addresses
    Buffers buffers(world.ranks * 2 * MiB);
    with_registration(comm, buffers, [&] {
      for (size_t bytes : {0, 1, 70'001, 4'000'000}) pass_along(comm, buffers, bytes);
      all_to_all(comm, buffers, MiB + 3);
      for (size_t count : {3, 1'000'001}) all_reduce(comm, buffers, count);
    });
  }
  comm.destroy();
}

// When a registered message is cut into parts and one comes out empty, NCCL 2.22 posts that part
// with an address in the user's buffer but the registration of its own. Tiny chunks provoke this.
// Other releases, and unregistered buffers, cannot cope with an empty part at all.
void registered_empty_part(World& world) {
  auto comm = Communicator::create(world);
  Buffers buffers(MiB);
  with_registration(comm, buffers, [&] {
    pass_along(comm, buffers, 256 * KiB);
    if (nccl.version / 100 == 222 && kernel::features_used().contains(kernel::kUserBuffers))
      pass_along(comm, buffers, 4 * KiB);
  });
  comm.destroy();
}

// Only even ranks register. NCCL 2.22 then offers a registered sender's whole message against a
// staging buffer, and relies on the plugin to cut it short and report how much it took.
// From 2.24 NCCL ignores that size, so with GPUDirect a plugin can only report the mismatch.
void registered_on_one_side(World& world) {
  auto comm = Communicator::create(world);
  Buffers buffers(8 * MiB);
  auto traffic = [&] {
    for (size_t bytes : {70'001, 1'000'003, 8'000'000}) pass_along(comm, buffers, bytes);
  };
  auto one_side = [&] { world.rank % 2 ? traffic() : with_registration(comm, buffers, traffic); };
  if (nccl.version >= NCCL_VERSION(2, 24, 0) && standin::devices().gpudirect) {
    pass_along(comm, buffers, MiB);  // with neither registered, it must work
    return allow_error_then_abort(world, comm, one_side);
  }
  one_side();
  comm.destroy();
}

Scenario forced(std::string name, const char* algorithm, const char* protocol) {
  return {std::move(name), allreduce, {{"NCCL_ALGO", algorithm}, {"NCCL_PROTO", protocol}}};
}

}  // namespace

const std::vector<Scenario>& scenarios() {
  static const std::vector<Scenario> all = {
      {"init", init},
      {"abort", abort_idle},
      {"reinit", reinit},
      {"split", split},
      {"split-shared", split, {{"NCCL_COMM_SPLIT_SHARE_RESOURCES", "1"}}},
      {"abort-busy", abort_busy},
      {"sendrecv", send_recv},
      {"alltoall", alltoall},
      {"register", registered, {{"NCCL_ALGO", "Ring"}, {"NCCL_PROTO", "Simple"}}},
      {"register-empty",
       registered_empty_part,
       {{"NCCL_P2P_NET_CHUNKSIZE", "4096"},
        {"NCCL_NCHANNELS_PER_NET_PEER", "2"},
        {"NCCL_MIN_P2P_NCHANNELS", "8"}}},
      {"register-one-side", registered_on_one_side},
      {"allreduce", allreduce},  // NCCL, or the plugin's tuner, chooses how
      {"many-channels",
       many_channels,
       {{"NCCL_MIN_NCHANNELS", "8"}, {"NCCL_NCHANNELS_PER_NET_PEER", "4"}}},
      forced("ring-simple", "Ring", "Simple"),
      forced("ring-ll", "Ring", "LL"),
      forced("ring-ll128", "Ring", "LL128"),
      forced("tree-simple", "Tree", "Simple"),
      forced("tree-ll", "Tree", "LL"),
      forced("tree-ll128", "Tree", "LL128"),
  };
  return all;
}

}  // namespace rig
