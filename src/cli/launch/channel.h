// Whole messages over a stream socket, between processes of one build of the tool.
#pragma once

#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "weft/base/error.h"

namespace weft::launch {

double now_s();  // on a steady clock; not CLOCK_MONOTONIC, which tests replace for the plugin

// For one thread at a time.
class Channel {
 public:
  Channel() = default;
  explicit Channel(int fd) : fd_(fd) {}  // takes ownership
  Channel(Channel&& other) noexcept { *this = std::move(other); }
  Channel& operator=(Channel&& other) noexcept;
  ~Channel();

  static std::pair<Channel, Channel> make_pair();

  int fd() const { return fd_; }

  // False if the other end has gone, or has read nothing for `timeout_s`.
  bool send(std::string_view message, double timeout_s);

  // The next message if all of it has arrived. Never waits.
  std::optional<std::string> receive();

  // True once receive has met the end of the stream, or something that is not a message.
  bool closed() const { return closed_; }

 private:
  int fd_ = -1;
  bool closed_ = false;
  std::string arrived_;
};

// Returns when one of the descriptors has input, or after `timeout_s`. Negative ones are skipped.
void wait_for_input(const std::vector<int>& fds, double timeout_s);

// A list of strings as one string, and back. unpack throws Error on anything else.
std::string pack(const std::vector<std::string>& items);
std::vector<std::string> unpack(std::string_view packed);

template <class Plain>
std::string to_bytes(const Plain& value) {
  static_assert(std::is_trivially_copyable_v<Plain>);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <class Plain>
Plain from_bytes(std::string_view bytes) {
  if (bytes.size() != sizeof(Plain)) {
    throw Error(Status::remote_error,
                "another rank sent a message of the wrong length; "
                "do all ranks run the same build with the same options?");
  }
  Plain value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

}  // namespace weft::launch
