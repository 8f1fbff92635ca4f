#include "weft/protocol/sender.h"

#include "weft/base/text.h"

namespace weft::protocol {
namespace {

[[noreturn, gnu::cold]] void too_large(size_t bytes, uint32_t limit) {
  if (static_cast<int64_t>(bytes) < 0)
    throw Error(Status::invalid_argument,
                format("cannot send a negative size (%ld bytes).", static_cast<long>(bytes)));
  throw Error(Status::invalid_argument,
              format("cannot send %zu bytes: the limit on a message's size is %u.", bytes, limit));
}

}  // namespace

[[gnu::noinline]] Status Sender::wait_then_send(void* data, size_t bytes, int tag,
                                                const memory::Handle* handle,
                                                void** request) noexcept {
  worker_.lock.lock();
  return send_generally(data, bytes, tag, handle, request);
}

[[gnu::noinline]] Status Sender::send_generally(void* data, size_t bytes, int tag,
                                                const memory::Handle* handle,
                                                void** request) noexcept {
  return call_generally(Direction::send, bytes, request, [&]() -> Request* {
    if (bytes > max_message_bytes_) too_large(bytes, max_message_bytes_);
    const Buffer buffer = checked(data, bytes, handle);
    if (fault_ || open_ == kMaxSends) return nullptr;
    return try_send(buffer, tag, *requests_.find_following());
  });
}

// Nothing more can be received. Sends that are under way may still finish.
void Sender::on_peer_closed() {
  if (!is_using(nullptr)) fail(doom_);
}

}  // namespace weft::protocol
