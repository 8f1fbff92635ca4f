// Whole messages over a stream socket, between processes of one build of the tool.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/launch/bytes.h"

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

}  // namespace weft::launch
