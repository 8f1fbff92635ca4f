#include "weft/fabric/forks.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <set>
#include <vector>

namespace weft::fabric {
namespace {

struct State {
  State();

  std::mutex mutex;
  std::multiset<Address> addresses;
  std::vector<int>
      descriptors;  // that were open at the fork; a child may not allocate to list them
};

State& state() {
  static auto& instance = *new State;  // other threads may outlive static destructors
  return instance;
}

void list_descriptors(State& shared) {
  shared.descriptors.clear();
  if (shared.addresses.empty()) return;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", error))
    shared.descriptors.push_back(std::stoi(entry.path().filename()));
}

void before_fork() {
  state().mutex.lock();
  list_descriptors(state());
}

bool is_named(int descriptor, decltype(getsockname) get_end) {
  Address address;
  socklen_t size = address.bytes.size() - 1;
  if (get_end(descriptor, reinterpret_cast<sockaddr*>(address.bytes.data()), &size) != 0)
    return false;
  address.size = size;
  return state().addresses.contains(address);
}

bool is_kept(int descriptor) {
  return is_named(descriptor, getsockname) || is_named(descriptor, getpeername);
}

// The numbers stay taken, since the child's copy of the provider still thinks that they are its
// own.
void in_child() {
  State& shared = state();
  for (const int descriptor : shared.descriptors) {
    if (!is_kept(descriptor)) continue;
    const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup3(nothing, descriptor, O_CLOEXEC);
    close(nothing);
  }
  shared.mutex.unlock();
}

State::State() {
  pthread_atfork(
      before_fork, [] { state().mutex.unlock(); }, in_child);
}

}  // namespace

KeptFromChildren::KeptFromChildren(const Address& address) : address_(address) {
  const std::lock_guard lock(state().mutex);
  state().addresses.insert(address_);
}

void KeptFromChildren::close_on_exec() {
  const std::lock_guard lock(state().mutex);
  list_descriptors(state());
  for (const int descriptor : state().descriptors)
    if (fcntl(descriptor, F_GETFD) == 0 && is_kept(descriptor))
      fcntl(descriptor, F_SETFD, FD_CLOEXEC);
}

KeptFromChildren::~KeptFromChildren() {
  const std::lock_guard lock(state().mutex);
  state().addresses.erase(state().addresses.find(address_));
}

}  // namespace weft::fabric
