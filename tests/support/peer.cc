#include "tests/support/peer.h"

#include <poll.h>
#include <unistd.h>

#include <optional>

#include "tests/support/catch.h"

namespace weft::test {
namespace {

constexpr const char* kRole = "The peer of another test";

struct Order {
  enum Verb { listen, close_listener, accept, connect, carry, carry_and_leave, leave } verb;
  Handle handle{};
  size_t bytes = 0;
  uint64_t count = 0;
};

struct Reply {
  Status status = Status::ok;
  Handle handle{};
  char warning[1024] = {};
};

class Servant {
 public:
  Reply obey(const Order& order) {
    Reply reply;
    switch (order.verb) {
      case Order::listen: reply.handle = attempt_.emplace(site_).handle(); break;
      case Order::close_listener: attempt_.reset(); break;
      case Order::connect: attempt_.emplace(site_, order.handle); [[fallthrough]];
      case Order::accept: reply.status = establish(); break;
      case Order::carry:
      case Order::carry_and_leave: reply.status = carry(order); break;
      case Order::leave: break;
    }
    driver::latest_warning().copy(reply.warning, sizeof reply.warning - 1);
    return reply;
  }

 private:
  Status establish() {
    until("the test's end of a connection", [&] { return attempt_->poll(); });
    if (attempt_->status() == Status::ok) comm_.emplace(attempt_->take());
    return attempt_->status();
  }

  Status carry(const Order& order) {
    end_ = make_end(*comm_, Peer::plan(order.bytes), {.rounds = order.count});
    try {
      drive({end_.get()});
    } catch (const Error& error) {
      return error.status();
    }
    return Status::ok;
  }

  Context context_;
  Site site_{context_, static_cast<int>(number("WEFT_TEST_PEER_DEVICE", 0))};
  std::optional<Attempt> attempt_;
  std::optional<Comm> comm_;
  std::unique_ptr<End> end_;
};

Environment with_device(Environment changes, int device) {
  changes.push_back(format("WEFT_TEST_PEER_DEVICE=%d", device));
  return changes;
}

}  // namespace

TEST_CASE(kRole, "[.peer]") {
  REQUIRE(number("WEFT_TEST_PEER_DEVICE", UINT64_MAX) != UINT64_MAX);
  Servant servant;
  for (Order order{Order::listen}; order.verb < Order::carry_and_leave;) {
    pollfd wanted{parent().fd(), POLLIN, 0};
    poll(&wanted, 1, -1);
    order = parent().read<Order>();
    parent().write(servant.obey(order));
  }
}

Comm meet(Site site, const Channel& channel, bool sends) {
  Attempt attempt = sends ? Attempt(site, channel.read<Handle>()) : Attempt(site);
  if (!sends) channel.write(attempt.handle());
  for (const Stopwatch watch; !attempt.poll(); usleep(500)) {
    if (watch.seconds() > patience_s()) fail("hung waiting for a connection");
  }
  return attempt.take();
}

Peer::Peer(const Environment& changes, int device) : child_(kRole, with_device(changes, device)) {}

Comm Peer::open_for_sending(Site site) {
  Attempt attempt(site, listen());
  child_.channel().write(Order{Order::accept});
  return establish(attempt);
}

Comm Peer::open_for_receiving(Site site) {
  Attempt attempt(site);
  connect(attempt.handle());
  return establish(attempt);
}

Comm Peer::establish(Attempt& attempt) {
  until("the peer's end of a connection", [&] { return attempt.poll(); });
  Comm comm = attempt.take();
  check(outcome(), "the peer's connect or accept");
  return comm;
}

Handle Peer::listen() {
  child_.channel().write(Order{Order::listen});
  check(outcome(), "the peer's listen");
  return handle_;
}

void Peer::close_listener() {
  child_.channel().write(Order{Order::close_listener});
  check(outcome(), "the peer's closeListen");
}

void Peer::connect(const Handle& handle) { child_.channel().write(Order{Order::connect, handle}); }

void Peer::carry(size_t bytes, uint64_t count) {
  child_.channel().write(Order{Order::carry, {}, bytes, count});
}

void Peer::carry_and_leave(size_t bytes, uint64_t count) {
  child_.channel().write(Order{Order::carry_and_leave, {}, bytes, count});
}

Status Peer::outcome() {
  const auto reply = child_.channel().read<Reply>();
  handle_ = reply.handle;
  warning_ = reply.warning;
  return reply.status;
}

bool Peer::leave() {
  child_.channel().write(Order{Order::leave});
  return outcome() == Status::ok && child_.wait() == 0;
}

}  // namespace weft::test
