// libfabric's many ways to post, each reduced to one Post for `Submit`.
#pragma once

#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "tests/sim/objects.h"

namespace weft::sim {

template <ssize_t (*Submit)(Endpoint&, const Post&)>
class Calls {
 public:
  static void install(Endpoint& endpoint) {
    static fi_ops_msg msg = messages();
    static fi_ops_tagged tagged = tagged_messages();
    static fi_ops_rma rma = remote_accesses();
    endpoint.msg = &msg;
    endpoint.tagged = &tagged;
    endpoint.rma = &rma;
  }

 private:
  static constexpr uint64_t kSend = FI_MSG | FI_SEND;
  static constexpr uint64_t kRecv = FI_MSG | FI_RECV;
  static constexpr uint64_t kTaggedSend = FI_TAGGED | FI_SEND;
  static constexpr uint64_t kTaggedRecv = FI_TAGGED | FI_RECV;
  static constexpr uint64_t kWrite = FI_RMA | FI_WRITE;
  static constexpr uint64_t kRead = FI_RMA | FI_READ;
  static constexpr uint64_t kData = FI_REMOTE_CQ_DATA;

  // What only some kinds of post have.
  struct Extras {
    uint64_t data = 0;
    uint64_t tag = 0;
    uint64_t ignore = 0;
    uint64_t remote_address = 0;
    uint64_t key = 0;
  };

  static Post describe(uint64_t flags, fi_addr_t peer, void* context, const Extras& extras) {
    return {flags,         {},          1,
            peer,          context,     extras.tag,
            extras.ignore, extras.data, extras.remote_address,
            extras.key};
  }

  // A call without flags of its own takes the endpoint's. An inject never asks for a completion.
  static ssize_t plain(fid_ep* handle, uint64_t flags, const void* start, size_t bytes,
                       void* descriptor, fi_addr_t peer, void* context, const Extras& extras = {}) {
    auto& endpoint = *static_cast<Endpoint*>(handle);
    if (flags & FI_RECV) {
      flags |= endpoint.default_rx_flags | endpoint.forced_rx_flags;
    } else if (!(flags & FI_INJECT)) {
      flags |= endpoint.default_tx_flags | endpoint.forced_tx_flags;
    }
    Post post = describe(flags, peer, context, extras);
    post.buffers[0] = {const_cast<void*>(start), bytes, descriptor};
    return Submit(endpoint, post);
  }

  template <typename Message>
  static ssize_t flagged(fid_ep* handle, uint64_t flags, const Message& message,
                         const Extras& extras) {
    auto& endpoint = *static_cast<Endpoint*>(handle);
    flags |= flags & FI_RECV ? endpoint.forced_rx_flags : endpoint.forced_tx_flags;
    Post post = describe(flags, message.addr, message.context, extras);
    post.buffer_count = message.iov_count;
    for (size_t i = 0; i < message.iov_count && i < std::size(post.buffers); ++i) {
      post.buffers[i] = {message.msg_iov[i].iov_base, message.msg_iov[i].iov_len,
                         message.desc ? message.desc[i] : nullptr};
    }
    return Submit(endpoint, post);
  }

  template <uint64_t Kind>
  static ssize_t message_call(fid_ep* endpoint, const fi_msg* message, uint64_t flags) {
    return flagged(endpoint, Kind | flags, *message, {.data = message->data});
  }

  template <uint64_t Kind>
  static ssize_t tagged_call(fid_ep* endpoint, const fi_msg_tagged* message, uint64_t flags) {
    return flagged(endpoint, Kind | flags, *message,
                   {.data = message->data, .tag = message->tag, .ignore = message->ignore});
  }

  template <uint64_t Kind>
  static ssize_t rma_call(fid_ep* endpoint, const fi_msg_rma* message, uint64_t flags) {
    const size_t bytes = message->iov_count != 0 ? message->msg_iov->iov_len : 0;
    if (message->rma_iov_count != 1 || message->rma_iov->len != bytes) return -FI_EINVAL;
    const fi_rma_iov& remote = *message->rma_iov;
    return flagged(endpoint, Kind | flags, *message,
                   {.data = message->data, .remote_address = remote.addr, .key = remote.key});
  }

  static fi_ops_msg messages() {
    return make_table<fi_ops_msg>([](fi_ops_msg& table) {
      table.recv = [](auto ep, auto start, auto bytes, auto desc, auto peer, auto context) {
        return plain(ep, kRecv, start, bytes, desc, peer, context);
      };
      table.send = [](auto ep, auto start, auto bytes, auto desc, auto peer, auto context) {
        return plain(ep, kSend, start, bytes, desc, peer, context);
      };
      table.senddata = [](auto ep, auto start, auto bytes, auto desc, auto data, auto peer,
                          auto context) {
        return plain(ep, kSend | kData, start, bytes, desc, peer, context, {.data = data});
      };
      table.inject = [](auto ep, auto start, auto bytes, auto peer) {
        return plain(ep, kSend | FI_INJECT, start, bytes, nullptr, peer, nullptr);
      };
      table.injectdata = [](auto ep, auto start, auto bytes, auto data, auto peer) {
        return plain(ep, kSend | kData | FI_INJECT, start, bytes, nullptr, peer, nullptr,
                     {.data = data});
      };
      table.recvmsg = message_call<kRecv>;
      table.sendmsg = message_call<kSend>;
      table.recvv = Unsupported();
      table.sendv = Unsupported();
    });
  }

  static fi_ops_tagged tagged_messages() {
    return make_table<fi_ops_tagged>([](fi_ops_tagged& table) {
      table.recv = [](auto ep, auto start, auto bytes, auto desc, auto peer, auto tag, auto ignore,
                      auto context) {
        return plain(ep, kTaggedRecv, start, bytes, desc, peer, context,
                     {.tag = tag, .ignore = ignore});
      };
      table.send = [](auto ep, auto start, auto bytes, auto desc, auto peer, auto tag,
                      auto context) {
        return plain(ep, kTaggedSend, start, bytes, desc, peer, context, {.tag = tag});
      };
      table.senddata = [](auto ep, auto start, auto bytes, auto desc, auto data, auto peer,
                          auto tag, auto context) {
        return plain(ep, kTaggedSend | kData, start, bytes, desc, peer, context,
                     {.data = data, .tag = tag});
      };
      table.inject = [](auto ep, auto start, auto bytes, auto peer, auto tag) {
        return plain(ep, kTaggedSend | FI_INJECT, start, bytes, nullptr, peer, nullptr,
                     {.tag = tag});
      };
      table.injectdata = [](auto ep, auto start, auto bytes, auto data, auto peer, auto tag) {
        return plain(ep, kTaggedSend | kData | FI_INJECT, start, bytes, nullptr, peer, nullptr,
                     {.data = data, .tag = tag});
      };
      table.recvmsg = tagged_call<kTaggedRecv>;
      table.sendmsg = tagged_call<kTaggedSend>;
      table.recvv = Unsupported();
      table.sendv = Unsupported();
    });
  }

  static fi_ops_rma remote_accesses() {
    return make_table<fi_ops_rma>([](fi_ops_rma& table) {
      table.read = [](auto ep, auto start, auto bytes, auto desc, auto peer, auto address, auto key,
                      auto context) {
        return plain(ep, kRead, start, bytes, desc, peer, context,
                     {.remote_address = address, .key = key});
      };
      table.write = [](auto ep, auto start, auto bytes, auto desc, auto peer, auto address,
                       auto key, auto context) {
        return plain(ep, kWrite, start, bytes, desc, peer, context,
                     {.remote_address = address, .key = key});
      };
      table.writedata = [](auto ep, auto start, auto bytes, auto desc, auto data, auto peer,
                           auto address, auto key, auto context) {
        return plain(ep, kWrite | kData, start, bytes, desc, peer, context,
                     {.data = data, .remote_address = address, .key = key});
      };
      table.inject = [](auto ep, auto start, auto bytes, auto peer, auto address, auto key) {
        return plain(ep, kWrite | FI_INJECT, start, bytes, nullptr, peer, nullptr,
                     {.remote_address = address, .key = key});
      };
      table.injectdata = [](auto ep, auto start, auto bytes, auto data, auto peer, auto address,
                            auto key) {
        return plain(ep, kWrite | kData | FI_INJECT, start, bytes, nullptr, peer, nullptr,
                     {.data = data, .remote_address = address, .key = key});
      };
      table.readmsg = rma_call<kRead>;
      table.writemsg = rma_call<kWrite>;
      table.readv = Unsupported();
      table.writev = Unsupported();
    });
  }
};

}  // namespace weft::sim
