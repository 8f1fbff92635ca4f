// A proxy's data calls. Like NCCL, it retries a post that gives no request, tests only the oldest
// request of each comm, posts receives ahead, and flushes what arrives in GPU memory.
#include <algorithm>
#include <cstdio>

#include "cli/bench/payload.h"
#include "cli/bench/proxy.h"
#include "weft/base/text.h"

namespace weft::bench {

using launch::now_s;

Sample Proxy::time_traffic(size_t size, uint64_t iterations) {
  const Slots slots(plan_, role_.peers.size(), size);
  Sample total;
  // Batches of equal length, since a short last one would be mostly start and finish.
  for (uint64_t batches = (iterations + slots.count - 1) / slots.count; batches > 0; --batches) {
    const auto used = static_cast<uint32_t>(iterations / batches);
    total.add_serial(time_batch(slots, used));
    iterations -= used;
  }
  return total;
}

Sample Proxy::time_batch(const Slots& slots, uint32_t used) {
  const bool one_way = role_.pattern == Pattern::stream && !alone();
  Transfer transfer{.size = slots.size,
                    .first_offset = Slots::kFirst,
                    .stride = slots.stride,
                    .sends = one_way && !role_.leads ? 0 : used,
                    .receives = one_way && role_.leads ? 0 : used,
                    .receive_window = static_cast<uint32_t>(plan_.outstanding)};
  if (role_.pattern == Pattern::pingpong) {
    transfer.lead = role_.leads ? 1 : 0;
    transfer.receive_window = 2;  // so that posting one is off the critical path
  }

  ++batches_;
  for (Link& link : links_) {
    fill_messages(*link.out.buffer, slots, transfer.sends,
                  payload_key(place_.rank, link.peer, link.number, batches_));
    fill_with_guard(*link.in.buffer, slots, transfer.receives);
    place_.pulse->beat();
  }

  // The first exchange waits out the slower rank's filling, and the second starts both together.
  longest_gap_s_ = 0;
  signal(true, true);
  place_.line_up();
  signal(true, true);

  Sample sample;
  calls_ = 0;
  const double start_s = now_s();
  start(links_, transfer);
  sample.calls = calls_;
  // A finished send may still be in a socket's buffer, so the receiver says when all has arrived.
  if (one_way) signal(!role_.leads, role_.leads);
  if (role_.leads) sample.timed_s = now_s() - start_s;
  sample.messages = transfer.sends * links_.size();
  sample.longest_gap_s = longest_gap_s_;

  for (const Link& link : links_) {
    const Verdict verdict =
        check_messages(*link.in.buffer, slots, transfer.receives,
                       payload_key(link.peer, place_.rank, link.number, batches_));
    if (verdict.wrong_bytes > 0 && sample.wrong_bytes == 0) {
      snprintf(sample.first_wrong.data(), sample.first_wrong.size(), "from rank %d to rank %d, %s",
               link.peer, place_.rank, verdict.first.c_str());
    }
    sample.wrong_bytes += verdict.wrong_bytes;
    place_.pulse->beat();
  }
  return sample;
}

Sample Proxy::time_idle_polls(uint64_t iterations) {
  if (!receives_left_waiting_) {
    receives_left_waiting_ = true;
    for (Link& link : links_) {
      link.in.posted = link.in.arrived = link.in.done = link.out.posted = link.out.done = 0;
      for (unsigned idle_passes = 0; !post_receives(link, {.receives = 1});) rest(idle_passes);
    }
  }
  place_.line_up();
  Sample sample;
  const double start_s = now_s();
  for (uint64_t i = 0; i < iterations; ++i) {
    for (Link& link : links_) {
      if (is_done(link, link.in.request(0), nullptr)) {
        throw Error(Status::internal_error, "a receive finished although nothing was sent");
      }
    }
    place_.pulse->beat();
  }
  sample.timed_s = now_s() - start_s;
  return sample;
}

void Proxy::settle() {
  if (receives_left_waiting_) finish(links_, {.sends = 1, .receives = 1});
  receives_left_waiting_ = false;
}

// One small message to or from each peer.
void Proxy::signal(bool send, bool receive) {
  if (!alone()) start({links_.data(), role_.peers.size()}, {.sends = send, .receives = receive});
}

void Proxy::start(std::span<Link> links, const Transfer& transfer) {
  for (Link& link : links) {
    link.in.posted = link.in.arrived = link.in.done = link.out.posted = link.out.done = 0;
    post_receives(link, transfer);
  }
  finish(links, transfer);
}

void Proxy::finish(std::span<Link> links, const Transfer& transfer) {
  double moved_at_s = plan_.gaps ? now_s() : 0;
  unsigned idle_passes = 0;
  for (;;) {
    const Link* unfinished = nullptr;
    bool collected = false;
    bool posted = false;
    for (Link& link : links) {
      // In this order, an answer leaves as soon as its ping has arrived.
      collected |= collect_receive(link, transfer);
      posted |= post_sends(link, transfer);
      posted |= post_receives(link, transfer);
      collected |= collect_send(link, transfer);
      if (link.out.done < transfer.sends || link.in.done < transfer.receives) unfinished = &link;
    }
    if (collected && plan_.gaps) {
      const double now = now_s();
      longest_gap_s_ = std::max(longest_gap_s_, now - moved_at_s);
      moved_at_s = now;
    }
    if (!unfinished) break;
    if (collected || posted) {
      place_.pulse->beat();
      idle_passes = 0;
    } else {
      const bool receiving = unfinished->in.done < transfer.receives;
      place_.pulse->await(receiving ? "a message from" : "a send to", unfinished->peer);
      rest(idle_passes);
    }
  }
  place_.pulse->await(nullptr, -1);
}

bool Proxy::collect_receive(Link& link, const Transfer& transfer) {
  Lane& in = link.in;
  bool moved = false;
  if (in.arrived < in.posted && is_done(link, in.request(in.arrived), &transfer.size)) {
    void*& flush = in.request(in.arrived) = nullptr;  // which stands for "already flushed"
    if (plan_.memory == driver::Memory::cuda && transfer.size > 0) {
      void* data = in.buffer->data() + transfer.first_offset + in.arrived * transfer.stride;
      int size = static_cast<int>(transfer.size);
      require(net_.iflush(in.comm, 1, &data, &size, &in.mhandle, &flush), "iflush", link);
    }
    ++in.arrived;
    moved = true;
  }
  if (in.done < in.arrived) {
    int flushed = 1;
    if (void* flush = in.request(in.done))
      require(net_.test(flush, &flushed, nullptr), "test", link);
    in.done += flushed != 0;
    moved |= flushed != 0;
  }
  return moved;
}

bool Proxy::post_sends(Link& link, const Transfer& transfer) {
  Lane& out = link.out;
  const uint32_t before = out.posted;
  const uint32_t limit =
      std::min({transfer.sends, out.done + plan_.outstanding, link.in.done + transfer.lead});
  for (; out.posted < limit; ++out.posted) {
    void* data = out.buffer->data() + transfer.first_offset + out.posted * transfer.stride;
    void*& request = out.request(out.posted) = nullptr;
    require(net_.isend(out.comm, data, transfer.size, 0, out.mhandle, &request), "isend", link);
    if (!request) break;
  }
  return out.posted != before;
}

bool Proxy::post_receives(Link& link, const Transfer& transfer) {
  Lane& in = link.in;
  const uint32_t before = in.posted;
  const uint32_t limit = std::min(transfer.receives, in.done + transfer.receive_window);
  for (; in.posted < limit; ++in.posted) {
    void* data = in.buffer->data() + transfer.first_offset + in.posted * transfer.stride;
    size_t size = transfer.size;
    int tag = 0;
    void*& request = in.request(in.posted) = nullptr;
    require(net_.irecv(in.comm, 1, &data, &size, &tag, &in.mhandle, &request), "irecv", link);
    if (!request) break;
  }
  return in.posted != before;
}

bool Proxy::collect_send(Link& link, const Transfer& transfer) {
  Lane& out = link.out;
  if (out.done == out.posted || !is_done(link, out.request(out.done), &transfer.size)) return false;
  ++out.done;
  return true;
}

// A request that is done must report `size`, if that is given.
bool Proxy::is_done(const Link& link, void* request, const size_t* size) {
  int done = 0;
  int sizes[8] = {};
  require(net_.test(request, &done, sizes), "test", link);
  if (done && size && static_cast<size_t>(sizes[0]) != *size) [[unlikely]] {
    throw Error(Status::internal_error,
                format("test reported %d bytes for a message of %zu, exchanged with rank %d",
                       sizes[0], *size, link.peer));
  }
  return done != 0;
}

void Proxy::require(Status status, const char* call, const Link& link) {
  ++calls_;
  if (status != Status::ok) [[unlikely]] {
    driver::check(status, format("%s, on a comm with rank %d,", call, link.peer).c_str());
  }
}

}  // namespace weft::bench
