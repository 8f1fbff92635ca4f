#include "tests/sim/wire.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "tests/sim/traffic.h"
#include "tests/sim/world.h"

namespace weft::sim {

Address Wire::address_for(uint64_t serial) {
  if (!inbox_) inbox_ = std::make_unique<Inbox>(0);
  return inbox_->address() | serial;
}

bool Wire::send(const PacketPtr& packet) {
  const Address inbox = inbox_of(packet->to);
  auto link = links_.find(inbox);
  if (link == links_.end()) {
    auto outbox = Outbox::open(inbox);
    if (!outbox) return false;
    link = links_.emplace(inbox, Link{std::move(outbox), {}}).first;
    start_thread();
  }
  link->second.backlog.push_back(packet);
  flush(link->second);
  return true;
}

bool Wire::congested(Address to) const {
  const auto link = links_.find(inbox_of(to));
  return link != links_.end() && !link->second.backlog.empty();
}

void Wire::flush(Link& link) {
  for (; !link.backlog.empty(); link.backlog.pop_front()) {
    const Packet& packet = *link.backlog.front();
    const uint64_t bytes = packet.payload.size();
    std::byte* record = link.outbox->reserve(sizeof(Header) + sizeof bytes + bytes);
    if (!record) return;
    std::memcpy(record, static_cast<const Header*>(&packet), sizeof(Header));
    std::memcpy(record + sizeof(Header), &bytes, sizeof bytes);
    if (bytes != 0)
      std::memcpy(record + sizeof(Header) + sizeof bytes, packet.payload.data(), bytes);
    link.outbox->publish();
  }
}

void Wire::exchange() {
  for (auto& [inbox, link] : links_) flush(link);
  if (!inbox_ || !inbox_->has_writers()) return;
  start_thread();
  inbox_->drain([](const std::byte* record) {
    const auto packet = std::make_shared<Packet>();
    uint64_t bytes = 0;
    std::memcpy(static_cast<Header*>(packet.get()), record, sizeof(Header));
    std::memcpy(&bytes, record + sizeof(Header), sizeof bytes);
    const std::byte* payload = record + sizeof(Header) + sizeof bytes;
    packet->payload.assign(payload, payload + bytes);
    route(packet);
    return true;
  });
}

void Wire::bury_the_dead() {
  std::vector<Address> dead;
  for (const auto& [inbox, link] : links_) {
    if (!link.outbox->reader_lives()) dead.push_back(inbox);
  }
  if (dead.empty()) return;
  world().settle();  // their last words still count
  for (const Address inbox : dead) {
    links_.erase(inbox);
    fail_operations_towards(inbox);
  }
}

void* Wire::play_nic(void*) {
  uint64_t steps_seen = 0;
  for (unsigned round = 0;; ++round) {
    usleep(2000);
    const Locked lock;
    if (world().steps() == steps_seen) world().settle();
    if (round % 16 == 0) world().wire.bury_the_dead();
    steps_seen = world().steps();
  }
}

void Wire::start_thread() {
  if (std::exchange(has_thread_, true)) return;
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  if (pthread_create(&thread, nullptr, play_nic, nullptr) != 0) fatal("cannot start a thread");
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_setname_np(thread, "weft-sim-nic");
  pthread_detach(thread);
}

}  // namespace weft::sim
