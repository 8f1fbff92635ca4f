#include "cli/launch/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <ctime>

#include "weft/base/text.h"

namespace weft::launch {
namespace {

constexpr Length kMaxLength = 1U << 28;

int to_ms(double seconds) { return static_cast<int>(seconds * 1000); }

}  // namespace

double now_s() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_RAW, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

Channel& Channel::operator=(Channel&& other) noexcept {
  std::swap(fd_, other.fd_);
  std::swap(closed_, other.closed_);
  arrived_.swap(other.arrived_);
  return *this;
}

Channel::~Channel() {
  if (fd_ >= 0) close(fd_);
}

std::pair<Channel, Channel> Channel::make_pair() {
  int fds[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) != 0) {
    throw Error(Status::system_error, format("cannot make a socket pair: %s", strerror(errno)));
  }
  return {Channel(fds[0]), Channel(fds[1])};
}

bool Channel::send(std::string_view message, double timeout_s) {
  const std::string framed = to_item(message);
  for (std::string_view rest = framed; !rest.empty();) {
    const ssize_t sent = ::send(fd_, rest.data(), rest.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0) {
      rest.remove_prefix(sent);
    } else if (errno == EAGAIN) {
      pollfd writable{fd_, POLLOUT, 0};
      if (poll(&writable, 1, to_ms(timeout_s)) == 0) return false;
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

std::optional<std::string> Channel::receive() {
  while (!closed_) {
    const std::optional<Length> length = first_length(arrived_);
    if (length && *length > kMaxLength) break;
    if (length && arrived_.size() >= sizeof(Length) + *length) {
      std::string message = arrived_.substr(sizeof(Length), *length);
      arrived_.erase(0, sizeof(Length) + *length);
      return message;
    }
    char chunk[16384];
    const ssize_t got = recv(fd_, chunk, sizeof chunk, MSG_DONTWAIT);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
    if (got <= 0) break;
    arrived_.append(chunk, got);
  }
  closed_ = true;
  return std::nullopt;
}

void wait_for_input(const std::vector<int>& fds, double timeout_s) {
  std::vector<pollfd> watched;
  watched.reserve(fds.size());
  for (const int fd : fds) watched.push_back({fd, POLLIN, 0});
  poll(watched.data(), watched.size(), to_ms(timeout_s));
}

}  // namespace weft::launch
