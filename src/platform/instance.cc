#include "weft/platform/instance.h"

#include "weft/base/text.h"

namespace weft::platform {
namespace {

// Each generation keeps the defaults of the one before, and adds to them.
constexpr Default kNcclDefaults[] = {
    // EFA's latency needs more data in flight than NCCL's own sizes allow.
    {"NCCL_BUFFSIZE", "8388608"},
    {"NCCL_P2P_NET_CHUNKSIZE", "524288"},
    // NVLink SHARP trees likewise; their chunk may not exceed NVLS's own.
    {"NCCL_NVLS_CHUNKSIZE", "524288"},
    {"NCCL_NVLSTREE_MAX_CHUNKSIZE", "524288"},
    // Hopper needs no flush, but NCCL 2.18 forces one.
    {"NCCL_NET_FORCE_FLUSH", "0"},
    // Two GPUs and two devices share a switch: one device each.
    {"NCCL_NETDEVS_POLICY", "max:1"},
};
constexpr auto kAmpere = std::span(kNcclDefaults).first(2);
constexpr auto kHopper = std::span(kNcclDefaults).first(5);
constexpr auto kPairedGpus = std::span(kNcclDefaults);

// The first match wins. The speeds overrule the driver, since early p5en drivers understate them.
// clang-format off
constexpr Instance kInstances[] = {
    // prefix       NICs  Mbit/s  us  GDR    read   topology   defaults
    {"p4d.",           4, 100000, 75, true,  true,  "p4d.xml", kAmpere},
    {"p4de.",          4, 100000, 75, true,  true,  "p4d.xml", kAmpere},
    {"p5.4xlarge",     1, 100000, 75, false, true,  "",        {}},
    {"p5.",           32, 100000, 75, true,  true,  "",        kHopper},
    {"p5e.",          32, 100000, 75, true,  true,  "",        kHopper},
    {"p5en.",         16, 200000, 35, true,  true,  "",        kPairedGpus},
    {"p6-b200.",       8, 400000, 35, true,  true,  "",        kPairedGpus},
    {"p6",             0,      0, 35, true,  true,  "",        kHopper},
    {"g5.48xlarge",    1, 100000, 75, false, false, "g5.48xlarge.xml", {}},
    {"g5.",            1,      0, 75, false, false, "",        {}},
};
// clang-format on
constexpr Instance kUnknown{};

}  // namespace

const Instance& find_instance(std::string_view product_name) {
  // Other makers also sell a "P6...", but without the dot before a size.
  if (product_name.find('.') == std::string_view::npos) return kUnknown;
  for (const Instance& instance : kInstances) {
    if (equal_ignoring_case(product_name.substr(0, instance.prefix.size()), instance.prefix)) {
      return instance;
    }
  }
  return kUnknown;
}

}  // namespace weft::platform
