#pragma once

#include "weft/protocol/end.h"

namespace weft::protocol {

class Sender : public End {
 public:
  // NCCL's isend, without the lock. This is the plain path.
  virtual Status send(void* data, size_t bytes, int tag, const memory::Handle* handle,
                      void** request) noexcept = 0;

 protected:
  Sender(engine::Peer& peer, wire::CommId id, engine::Habits habits, RequestSource& source)
      : End(peer, id, habits, source, Direction::send, kMaxSends) {}

  Status wait_then_send(void* data, size_t bytes, int tag, const memory::Handle* handle,
                        void** request) noexcept;
  Status send_generally(void* data, size_t bytes, int tag, const memory::Handle* handle,
                        void** request) noexcept;
  virtual Request* try_send(Buffer buffer, int tag, Request& following) = 0;

  template <class T>
  T& begin_send(Request& following, Buffer buffer, uint32_t pending) {
    T& request = begin_request<T>(requests_, following, buffer.handle, pending);
    request.size = static_cast<int>(buffer.bytes);
    ++peer_.messages;
    return request;
  }

  void on_peer_closed() override;
};

}  // namespace weft::protocol
