// The limit on locked memory, against which the kernel counts what a NIC has pinned.
#pragma once

#include <cstdint>
#include <optional>

namespace weft {

struct LockedMemory {
  uint64_t limit = 0;
  uint64_t pinned = 0;
  bool exempt = false;  // by CAP_IPC_LOCK

  bool has_room_for(uint64_t bytes) const {
    return exempt || (pinned <= limit && bytes <= limit - pinned);
  }
};

// Nothing if there is no limit.
std::optional<LockedMemory> locked_memory();

}  // namespace weft
