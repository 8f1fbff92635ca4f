// What a worker's sendrecv comms share. Each of their requests is also its own operation.
#pragma once

#include "weft/protocol/receiver.h"
#include "weft/protocol/sendrecv/format.h"

namespace weft::sendrecv {

using protocol::Buffer;
using protocol::Request;

struct Shared;

struct Send final : fabric::TaggedSend, Request {
  explicit Send(Shared& owner);
  void completed(const fabric::Completion& completion) override;
  void failed(const fabric::Failure& failure) override;
  void discarded() override {}

  Shared& shared;
  engine::Link* link = nullptr;
};

struct Receive final : fabric::TaggedReceive, Request {
  explicit Receive(Shared& owner);
  void completed(const fabric::Completion& completion) override;
  void failed(const fabric::Failure& failure) override;
  void discarded() override {}

  uint32_t position = 0;  // on its comm
  uint32_t turn = 0;      // in its tag
};

struct Shared final : engine::Protocol {
  explicit Shared(engine::Worker& owner);

  std::unique_ptr<engine::Comm> make_caller(engine::Peer& peer, wire::CommId id,
                                            engine::Habits habits) override;
  std::unique_ptr<engine::Comm> make_callee(engine::Peer& peer, const wire::Connect& call,
                                            engine::Habits habits) override;

  // A long send holds its place in the transmit queue until it is matched. If early ones could fill
  // the queue, the sends and flushes that the receiver is waiting for would never leave.
  int32_t room_for_early_sends;
  engine::Worker& worker;
  protocol::Receiving receiving;
  protocol::RequestPool<Send> sends{*this};
  protocol::RequestPool<Receive> receives{*this};
};

// What fits one of EFA's packets, and so can be truncated safely.
constexpr uint32_t kBytesInOnePacket = 4 << 10;

// For a new comm of this peer's. Each provider has its own reasons.
EarlyLimits early_limits(const engine::Peer& peer);

}  // namespace weft::sendrecv
