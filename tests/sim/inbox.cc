#include "tests/sim/inbox.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>

#include "tests/sim/settings.h"
#include "weft/base/text.h"

namespace weft::sim {
namespace {

std::string inbox_path(Address address) {
  const unsigned descriptor = (address >> kSerialBits) & ((1U << kDescriptorBits) - 1);
  return format("/proc/%d/fd/%u", process_of(address), descriptor);
}

InboxMemory* map_inbox(int descriptor) {
  void* memory =
      mmap(nullptr, sizeof(InboxMemory), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (memory == MAP_FAILED) fatal(format("cannot map an inbox: %s", std::strerror(errno)));
  return static_cast<InboxMemory*>(memory);
}

// A lane's next writer carries on where the last one stopped, so the reader need not know.
size_t claim_lane(InboxMemory& memory) {
  for (const bool from_the_dead : {false, true}) {
    for (size_t index = 0; index < InboxMemory::kLanes; ++index) {
      std::atomic<pid_t>& writer = memory.lanes[index].writer;
      pid_t holder = writer.load();
      const bool free = holder == 0 || (from_the_dead && kill(holder, 0) != 0 && errno == ESRCH);
      if (free && writer.compare_exchange_strong(holder, getpid())) return index;
    }
  }
  fatal(format("an inbox takes at most %zu writers", InboxMemory::kLanes));
}

}  // namespace

Inbox::Inbox(uint64_t serial)
    : descriptor_(memfd_create("weft-sim", MFD_CLOEXEC)), process_(getpid()) {
  if (descriptor_ < 0 || ftruncate(descriptor_, sizeof(InboxMemory)) != 0) {
    fatal(format("cannot create an inbox: %s", std::strerror(errno)));
  }
  if (descriptor_ >> kDescriptorBits) fatal("too many open files for an address to name one");
  address_ = (Address(process_) << kDescriptorBits | descriptor_) << kSerialBits | serial;
  memory_ = map_inbox(descriptor_);
  memory_->owner = address_;
}

Inbox::~Inbox() {
  if (getpid() == process_) memory_->owner = 0;  // a forked child must not close its parent's
  munmap(memory_, sizeof(InboxMemory));
  close(descriptor_);
}

std::unique_ptr<Outbox> Outbox::open(Address inbox) {
  // The descriptor may have become anything since, so look before opening it.
  const std::string path = inbox_path(inbox);
  struct stat file {};
  if (stat(path.c_str(), &file) != 0 || file.st_size != sizeof(InboxMemory)) return nullptr;
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  Address owner = 0;
  const bool found = pread(descriptor, &owner, sizeof owner, 0) == sizeof owner && owner == inbox;
  InboxMemory* memory = found ? map_inbox(descriptor) : nullptr;
  close(descriptor);
  return std::unique_ptr<Outbox>(found ? new Outbox(inbox, file.st_ino, memory) : nullptr);
}

Outbox::Outbox(Address address, ino_t inode, InboxMemory* memory)
    : address_(address), inode_(inode), memory_(memory) {
  const size_t index = claim_lane(*memory);
  lane_ = &memory->lanes[index];
  records_ = memory->records[index];
  written_ = lane_->written;
  read_ = lane_->read;
  uint32_t used = memory->lanes_used;
  while (used <= index && !memory->lanes_used.compare_exchange_weak(used, index + 1)) {
  }
}

Outbox::~Outbox() {
  pid_t self = getpid();
  lane_->writer.compare_exchange_strong(self, 0);
  munmap(memory_, sizeof(InboxMemory));
}

bool Outbox::reader_lives() const {
  struct stat file {};
  return !closed() && stat(inbox_path(address_).c_str(), &file) == 0 && file.st_ino == inode_;
}

}  // namespace weft::sim
