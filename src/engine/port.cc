#include "weft/engine/port.h"

#include "weft/base/text.h"
#include "weft/engine/comm.h"
#include "weft/engine/worker.h"

namespace weft::engine {

using fabric::Lane;

Port::Port(Worker& worker, PortId id)
    : worker_(worker),
      id_(id),
      wide_cq_data_(worker.capabilities().wide_cq_data),
      endpoint_(*worker.domains().rails()[id.rail], worker.domains().budget(), *this) {}

void Port::post_receives() {
  const uint32_t wanted = worker_.domains().budget().lanes[static_cast<size_t>(Lane::control_in)];
  while (endpoint_.is_open() && endpoint_.receives(Lane::control_in).outstanding < wanted) {
    const memory::Block block = worker_.arenas().control_in.take();
    post_receive(block.data, const_cast<memory::Region*>(block.region));
  }
}

void Port::post_receive(char* data, void* region) {
  fabric::Operation& operation = endpoint_.prepare(fabric::Verb::receive, *this, region, 0);
  operation.local = {data, wire::Message::kMaxSize};
  operation.descriptor = static_cast<const memory::Region*>(region)->descriptors[id_.rail];
  endpoint_.submit(operation, endpoint_.receives(Lane::control_in));
}

// A write that consumed the receive reports no bytes, and so no message.
void Port::completed(const fabric::Operation& operation, size_t received_bytes) {
  wire::Message message;
  const bool valid = message.decode(operation.local.iov_base, received_bytes);
  post_receive(static_cast<char*>(operation.local.iov_base), operation.subject);
  if (valid) worker_.deliver(message, id_);
}

// The next tick replaces the receive. What it held may be lost, and only failover sends again.
void Port::failed(const fabric::Operation& operation, const fabric::Failure& failure) {
  discarded(operation);
  const bool not_ours = failure.error == FI_ETRUNC || failure.error == FI_EMSGSIZE;
  if (!not_ours && !worker_.failover()) endpoint_failed(failure);
}

void Port::discarded(const fabric::Operation& operation) {
  worker_.arenas().control_in.give({static_cast<char*>(operation.local.iov_base),
                                    static_cast<const memory::Region*>(operation.subject)});
}

// Some providers report no length here. They have wide CQ data, whose upper half carries it.
void Port::write_arrived(uint64_t data, size_t bytes) {
  if (Receiver* receiver = worker_.receiver(data & (kMaxReceivers - 1))) [[likely]]
    receiver->write_arrived(data, wide_cq_data_ ? data >> 32 : bytes, id_.rail);
}

void Port::endpoint_failed(const fabric::Failure& failure) {
  if (id_.control_only) return;
  if (worker_.failover()) return worker_.ask_for_fence();
  worker_.ask_to_shut_down(make_fault(
      Status::system_error, "the endpoint reported an error: " + failure.text,
      "A peer died in mid-transfer, or the NIC failed: see the other ranks' logs and dmesg. " +
          worker_.failover_hint(),
      id_.rail));
}

}  // namespace weft::engine
