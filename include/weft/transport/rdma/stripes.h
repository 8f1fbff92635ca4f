// Divides a message among rails so that their backlogs end level. A slow rail keeps a longer
// backlog, and so gets less.
#pragma once

#include <array>
#include <cstdint>

#include "weft/transport/rdma/format.h"

namespace weft::rdma {

struct RailLoad {
  uint32_t usable;                          // a bit for each rail; not 0
  std::array<uint64_t, kMaxRails> backlog;  // bytes posted and not completed
  uint32_t turn;                            // rotates among rails with equal backlogs
};

struct StripeLimits {
  StripeLimits(uint64_t min_stripe_bytes, uint64_t max_write_bytes);

  uint32_t max_message_bytes() const;

  uint32_t min_bytes;
  uint32_t max_bytes;
  uint32_t whole_bytes;  // a message up to this size is never divided
};

struct StripePlan {
  struct Stripe {
    uint32_t offset;
    uint32_t bytes;
    uint32_t rail;
  };
  uint32_t count = 0;
  std::array<Stripe, kMaxStripes> stripes;
};

StripePlan plan_stripes(uint32_t bytes, const RailLoad& load, const StripeLimits& limits);

}  // namespace weft::rdma
