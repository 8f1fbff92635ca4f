// Two real workers, with the input as both their application and their network. It reorders, loses
// and fails packets, and forges messages, grants and CQ data with correct checksums.
//
// Always: no crash, and the plugin touches only buffers that are lent to it.
// Until something is forged: each receive has the right bytes, and no late write lands.
#include <fuzzer/FuzzedDataProvider.h>
#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <list>
#include <random>

#include "tests/fuzz/network.h"
#include "tests/fuzz/require.h"
#include "weft/engine/context.h"
#include "weft/engine/registration.h"
#include "weft/protocol/rdma/format.h"

namespace weft::fuzz {
namespace {

using wire::Message;

constexpr int kTags = 3;
constexpr size_t kLargestBytes = 700;  // above two stripes and two cells
constexpr size_t kMostSteps = 200;

alignas(65536) char application_memory[1 << 20];

struct Gpu final : memory::Accelerator {
  fabric::GpuTraits traits() const override { return {}; }
  memory::Kind kind_of(const void* /*address*/) const override { return {FI_HMEM_CUDA, 0}; }
  std::vector<uint64_t> mappings_of(uintptr_t /*begin*/, uintptr_t /*end*/) const override {
    return {1};
  }
  void outside_capture(const std::function<void()>& work) const override { work(); }
};

struct Loan {
  char* data;
  size_t bytes;
  int tag;
  size_t index;  // in its tag
};

struct Transfer {
  engine::Request* request;
  std::vector<Loan> loans;
};

struct End {
  engine::Comm* comm = nullptr;
  memory::Handle* handle = nullptr;
  bool closed = false;
  std::list<Transfer> transfers;
  std::array<std::vector<size_t>, kTags> sizes;  // of what it has posted
};

struct Connection {
  std::optional<engine::ListenerId> listener;
  std::array<char, wire::Handle::kSize> handle{};
  End sending, receiving;
};

char filling(const Loan& loan, size_t at) { return 1 + loan.tag + kTags * loan.index + at; }

template <class... Body>
Message blank_of_kind(size_t n) {
  return std::array{Message::of(Body{})...}[n % sizeof...(Body)];
}

class Run {
 public:
  Run(const uint8_t* data, size_t size);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run();

  void play();

 private:
  size_t pick(size_t choices) { return input_.ConsumeIntegralInRange<size_t>(0, choices - 1); }
  void scribble(void* bytes, size_t size);
  void step(bool may_forge);

  // The application.
  void connect(size_t side);
  Loan lend(End& end, int tag);
  void send(End& end);
  void receive(End& end);
  void test(Connection& connection, End& end);
  static void close(End& end);

  // The network.
  static void settle(size_t rounds);
  void decide_fate();
  void forge_message();
  void alter_packet();

  FuzzedDataProvider input_;
  fi_rx_attr receive_queue_{};
  fi_tx_attr transmit_queue_{};
  fi_fabric_attr fabric_{};
  std::string provider_ = "fuzzed";
  fi_info info_{};
  engine::Configuration configuration_;
  std::optional<engine::Device> device_;
  std::array<std::optional<engine::Context>, 2> contexts_;
  std::array<Connection, 3> connections_;  // the first and the last share a session
  size_t lent_bytes_ = 0;
};

Run::Run(const uint8_t* data, size_t size) : input_(data, size) {
  network = {};
  clock_ms = 0;
  Settings& settings = configuration_.settings;
  fabric::Capabilities& capabilities = configuration_.fabric.capabilities;
  const bool rdma = pick(8) != 7;
  capabilities.protocol = rdma ? Protocol::rdma : Protocol::sendrecv;
  capabilities.max_transfer_bytes = 1 << 20;
  capabilities.virtual_addresses = capabilities.provider_keys = true;
  capabilities.wide_cq_data = pick(2);
  capabilities.gpu_direct = pick(2);
  configuration_.accelerator = std::make_unique<Gpu>();
  settings.rail_failover = pick(4) != 3;
  settings.eager_max_size = pick(4) != 3 ? 256 : -1;
  settings.min_stripe_size = 128;
  settings.peer_timeout_s = 5;
  settings.stats = false;

  settings.cq_size = pick(4) != 3 ? 1024 : 16;  // so small that grants are conditional

  fabric_.name = fabric_.prov_name = provider_.data();
  info_.fabric_attr = &fabric_;
  receive_queue_.size = 16;
  info_.rx_attr = &receive_queue_;
  transmit_queue_.size = 8;
  info_.tx_attr = &transmit_queue_;
  configuration_.fabric.nics.push_back({fabric::Owned<fi_info>(&info_), "nic", {}, 0});
  platform::DevicePlan plan;
  plan.rails.resize(rdma ? 2 : 1);
  device_.emplace(configuration_, plan, platform::Terms{});
  for (auto& context : contexts_) context.emplace(engine::Context::Kind::communicator);
}

Run::~Run() {
  for (Connection& connection : connections_) {
    close(connection.sending);
    close(connection.receiving);
  }
  for (auto& context : contexts_) context.reset();
  require(workers.empty() && Network::open_endpoint(0) == 0, "everything closes");
}

void Run::scribble(void* bytes, size_t size) {
  for (size_t edits = pick(4); edits != 0; --edits)  // the first fields matter most
    static_cast<char*>(bytes)[pick(pick(2) ? size : std::min<size_t>(size, 24))] ^= pick(256);
}

void Run::connect(size_t side) try {
  Connection& connection = connections_[side];
  const auto adopt = [&](End& end, engine::Comm* comm, Status status) {
    end.closed = status != Status::ok;
    if (!(end.comm = comm)) return;
    const auto label =
        configuration_.capabilities().gpu_direct ? memory::Label::accelerator : memory::Label::host;
    end.handle =
        engine::register_memory(*comm, {application_memory, sizeof application_memory, label});
  };
  if (!connection.listener)
    connection.listener = contexts_[side % 2]->listen(*device_, connection.handle.data());
  Status status = Status::ok;
  if (End& end = connection.sending; !end.comm && !end.closed) {
    auto* comm = contexts_[1 - side % 2]->connect(*device_, connection.handle.data(),
                                                  {memory::Use::send, true}, status);
    adopt(end, comm, status);
  }
  if (End& end = connection.receiving; !end.comm && !end.closed) {
    auto* comm = engine::accept(*connection.listener, {memory::Use::receive, true}, status);
    adopt(end, comm, status);
  }
} catch (const Error&) {
  return;  // a refusal is a fair answer to a forgery, or after an abort
}

Loan Run::lend(End& end, int tag) {
  const Loan loan{application_memory + lent_bytes_, pick(pick(2) ? kLargestBytes : 257), tag,
                  end.sizes[tag].size()};
  static_assert(kMostSteps * 3 * 1024 <= sizeof application_memory && kLargestBytes < 1024);
  lent_bytes_ += 1024;
  end.sizes[tag].push_back(loan.bytes);
  ASAN_UNPOISON_MEMORY_REGION(loan.data, loan.bytes);
  return loan;
}

void take_back(const std::vector<Loan>& loans) {
  for (const Loan& loan : loans) ASAN_POISON_MEMORY_REGION(loan.data, loan.bytes);
}

void keep_if_posted(End& end, engine::Request* request, const std::vector<Loan>& loans) {
  if (request) return end.transfers.push_back({request, loans});
  take_back(loans);
  for (const Loan& loan : loans) end.sizes[loan.tag].pop_back();
}

void Run::send(End& end) {
  if (!end.comm) return;
  const Loan loan = lend(end, pick(4) == 3 ? pick(kTags) : 0);
  for (size_t at = 0; at < loan.bytes; ++at) loan.data[at] = filling(loan, at);
  auto& sender = static_cast<engine::Sender&>(*end.comm);
  keep_if_posted(end, sender.send<engine::Sender>(loan.data, loan.bytes, loan.tag, end.handle),
                 {loan});
}

void Run::receive(End& end) {
  if (!end.comm) return;
  const int count = std::min<int>(pick(4) == 3 ? 1 + pick(kTags) : 1, configuration_.max_group());
  std::vector<Loan> loans;
  std::array<void*, kTags> data{}, handles{};
  std::array<size_t, kTags> sizes{};
  std::array<int, kTags> tags{};
  for (int i = 0; i < count; ++i) {
    const Loan& loan = loans.emplace_back(lend(end, tags[i] = count == 1 ? 0 : pick(kTags)));
    std::memset(data[i] = loan.data, 0, sizes[i] = loan.bytes);
    handles[i] = end.handle;
  }
  auto& receiver = static_cast<engine::Receiver&>(*end.comm);
  keep_if_posted(end,
                 receiver.receive<engine::Receiver>(count, data.data(), sizes.data(), tags.data(),
                                                    handles.data()),
                 loans);
}

void Run::test(Connection& connection, End& end) {
  end.transfers.remove_if([&](const Transfer& transfer) {
    if (transfer.request->pending != 0) end.comm->poll();
    if (transfer.request->pending != 0) {
      const Status status = end.comm->status(transfer.request->direction);
      require(!network.honest || status != Status::internal_error, "no honest peer is blamed");
      return false;
    }
    for (size_t i = 0; i < transfer.loans.size(); ++i) {
      const Loan& loan = transfer.loans[i];
      const size_t reported = transfer.request->sizes[i];
      require(reported <= loan.bytes, "a reported size fits its buffer");
      if (!network.honest || &end != &connection.receiving) continue;
      const auto& sent = connection.sending.sizes[loan.tag];
      require(loan.index < sent.size() && reported == std::min(loan.bytes, sent[loan.index]),
              "a receive has the size of its send");
      for (size_t at = 0; at < loan.bytes; ++at)
        require(loan.data[at] == (at < reported ? filling(loan, at) : 0), "every byte is right");
    }
    end.comm->release(*transfer.request);
    take_back(transfer.loans);
    return true;
  });
}

void Run::close(End& end) {
  if (!end.comm) return;
  engine::close_comm(*std::exchange(end.comm, nullptr));
  end.closed = true;
  for (const Transfer& transfer : end.transfers) take_back(transfer.loans);
  end.transfers.clear();
}

void Run::settle(size_t rounds) {
  do {
    for (Packet& packet : std::exchange(network.in_flight, {}))
      Network::complete(packet, network.land(packet, true));
    for (engine::Worker* worker : workers) worker->progress_everything();
  } while (--rounds != 0 && !network.in_flight.empty());
}

void Run::decide_fate() {
  if (network.in_flight.empty()) return;
  const auto chosen = network.in_flight.begin() + pick(network.in_flight.size());
  Packet& packet = *chosen;
  if (packet.kind == Packet::Kind::tagged) network.honest = false;  // these are promised order
  switch (pick(5)) {
    case 0: Network::complete(packet, network.land(packet, true)); break;
    case 1: Network::complete(packet, network.land(packet, false)); break;
    case 2: network.land(packet, pick(2)); [[fallthrough]];
    case 3: Network::complete(packet, false); break;
    default: return Network::complete(packet, false);  // and it may still land
  }
  network.in_flight.erase(chosen);
}

// Starts from a real message, so that the session and the comm are known ones.
void Run::forge_message() {
  if (network.messages.empty()) return;
  network.honest = false;
  Packet packet = network.messages.rbegin()[pick(network.messages.size())];
  Message real;
  real.body.fill(0);
  require(real.decode(packet.payload.data(), packet.payload.size()), "real messages decode");

  Message forged = real;
  if (pick(2)) {
    using namespace wire;
    const Message blank = blank_of_kind<Hello, Connect, Accept, Reject, Bye, Gone, Report, Settled,
                                        Leave, Probe, Credit>(pick(256));
    forged.kind = blank.kind;
    forged.size = blank.size;
    std::memcpy(forged.body.data(), &kFirstSequence, sizeof kFirstSequence);  // the first comm
  }
  forged.sequence += pick(8);
  scribble(forged.body.data(), forged.size - Message::kHeaderSize);
  if (pick(4) == 3) scribble(&forged.session, 16);  // and both sequence numbers
  packet.payload.resize(forged.size);
  forged.encode(packet.payload.data());
  if (pick(8) == 7) {
    scribble(packet.payload.data(), packet.payload.size());
    packet.payload.resize(pick(2) ? forged.size : pick(Message::kMaxSize + 8));
  }
  if (pick(4) == 3) packet.to = Network::open_endpoint(pick(8));
  network.land(packet, true);
}

void Run::alter_packet() {
  if (network.in_flight.empty()) return;
  network.honest = false;
  Packet& packet = network.in_flight[pick(network.in_flight.size())];
  if (Message message; packet.kind == Packet::Kind::message &&
                       message.decode(packet.payload.data(), packet.payload.size())) {
    scribble(message.body.data(), message.size - Message::kHeaderSize);
    message.encode(packet.payload.data());
  } else if (rdma::Grant grant{}; packet.kind == Packet::Kind::write) {
    std::memcpy(&grant, packet.payload.data(), sizeof grant);
    scribble(&grant, offsetof(rdma::Grant, check));
    grant.check = grant.expected_check();
    std::memcpy(packet.payload.data(), &grant, sizeof grant);
  } else if (packet.kind == Packet::Kind::write_with_data) {
    scribble(&packet.data, sizeof packet.data);
  }
}

void Run::step(bool may_forge) {
  const size_t action = pick(may_forge ? 36 : 29);
  const size_t side = pick(4) == 3 ? pick(connections_.size()) : 0;
  Connection& connection = connections_[side];
  if (action < 5) return receive(connection.receiving);
  if (action < 10) return send(connection.sending);
  if (action < 13) return test(connection, connection.receiving);
  if (action < 15) return test(connection, connection.sending);
  if (action < 21) return settle(action - 14);
  if (action < 24) return decide_fate();
  if (action < 26) return connect(side);
  if (action < 28) {
    clock_ms += 100 * pick(11);
    for (engine::Worker* worker : workers) worker->visit();
  } else if (action == 28) {
    if (pick(16) == 15) close(pick(2) ? connection.sending : connection.receiving);
  } else if (action < 33) {
    forge_message();
  } else if (action < 35) {
    alter_packet();
  } else {
    network.honest = false;
    const uint64_t endpoint = Network::open_endpoint(pick(8));
    const uint64_t bytes = pick(2) ? pick(kLargestBytes) : input_.ConsumeIntegral<uint32_t>();
    const uint64_t receiver = pick(4) ^ device_->numbers().scramble();
    Network::announce_write(endpoint, bytes << 32 | pick(1 << 16) << 16 | receiver, bytes);
  }
}

void Run::play() {
  if (pick(4) != 3) {
    for (int round = 0; round < 8; ++round) {
      connect(0);
      settle(1);
    }
    require(connections_[0].sending.comm && connections_[0].receiving.comm, "the workers connect");
  }
  // Most forgeries end the connection, so they wait until the run has got somewhere.
  const size_t honest_steps = pick(kMostSteps);
  for (size_t steps = 0; steps < kMostSteps && input_.remaining_bytes() != 0; ++steps)
    step(steps >= honest_steps);
}

}  // namespace
}  // namespace weft::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  ASAN_POISON_MEMORY_REGION(weft::fuzz::application_memory, sizeof weft::fuzz::application_memory);
  weft::fuzz::Run(data, size).play();
  return 0;
}

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

// libFuzzer's own mutations take too long to grow an input that reaches a recovery.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity,
                                          unsigned seed) {
  std::minstd_rand random(seed);
  if (size > capacity / 4 && random() % 4 != 0) return LLVMFuzzerMutate(data, size, capacity);
  const size_t kept = random() % (std::min(size, capacity) + 1);  // choices are read from the end
  std::memmove(data + capacity - kept, data + size - kept, kept);
  std::generate_n(data, capacity - kept, [&] { return random() >> 8; });
  return capacity;
}
