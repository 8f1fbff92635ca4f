// Address vectors.
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstring>

#include "tests/sim/inbox.h"
#include "tests/sim/traffic.h"
#include "weft/base/text.h"

namespace weft::sim {
namespace {

Address address_in(const Domain& domain, const void* name) {
  std::array<Address, 4> words{};
  std::memcpy(words.data(), name, domain.interface->name_bytes);
  return words[0] | (words[2] % kSlotsPerNic) << kLifeBits | words[2] >> 32;
}

fi_addr_t insert_one(AddressVector& av, const std::byte* name) {
  const Address address = address_in(*av.domain, name);
  if (process_of(address) == 0 || std::memcmp(name, name_of(*av.domain, address).data(),
                                              av.domain->interface->name_bytes) != 0) {
    return FI_ADDR_NOTAVAIL;
  }
  const auto [known, added] = av.index_of.try_emplace(address, av.entries.size());
  if (added) {
    if (av.free_entries.empty()) {
      av.entries.emplace_back();
    } else {
      known->second = av.free_entries.back();
      av.free_entries.pop_back();
    }
    av.entries[known->second].address = address;
    if (av.domain->defects.removes_newest_address) av.newest_in_slot[slot_of(address)] = address;
    ++world().counts[WEFT_SIM_AV_ENTRIES];
  }
  // EFA does not count repeated insertions, so one removal takes the entry from all its users.
  if (added || !av.domain->profile->efa) ++av.entries[known->second].insertions;
  return known->second;
}

int insert_addresses(fid_av* handle, const void* names, size_t count, fi_addr_t* indices,
                     uint64_t /*flags*/, void* /*context*/) {
  const Locked lock;
  if (const int error = world().enter(WEFT_SIM_AV_INSERT)) return error;
  auto& av = *static_cast<AddressVector*>(handle);
  int inserted = 0;
  for (size_t i = 0; i < count; ++i) {
    const size_t offset = i * av.domain->interface->name_bytes;
    const fi_addr_t index = insert_one(av, static_cast<const std::byte*>(names) + offset);
    if (indices) indices[i] = index;
    inserted += index != FI_ADDR_NOTAVAIL;
  }
  return inserted;
}

// The efa fabric drops what it has under way with that peer. Before 2.1 that is the only safe way
// to close, so there it is a breach only if the endpoint is used again.
void check_unused(AddressVector& av, Address address) {
  for (Endpoint* endpoint : av.endpoints) {
    const bool in_use = std::ranges::any_of(
        endpoint->operations, [&](const auto& entry) { return entry.second.target == address; });
    if (av.domain->defects.close_crashes_mid_receive) {
      endpoint->abandoned |= in_use;
      forget_messages_from(*endpoint, address);
    } else if (in_use) {
      world().breach(14, kAbandoned);
    }
  }
}

// The address whose entry really goes.
Address victim_of_removal(AddressVector& av, Address address) {
  const auto newest = av.newest_in_slot.extract(slot_of(address));
  if (!newest || newest.mapped() == address) return address;
  world().breach(WEFT_SIM_RULE_DEFECT,
                 "fi_av_remove deleted a later entry with the same GID and queue-pair number");
  return newest.mapped();
}

void remove_one(AddressVector& av, Address address) {
  check_unused(av, address);
  const fi_addr_t index = av.index_of.extract(address).mapped();
  av.entries[index] = {};
  av.free_entries.push_back(index);
  av.lately_removed[av.removals++ % av.lately_removed.size()] = address;
  --world().counts[WEFT_SIM_AV_ENTRIES];
}

int remove_addresses(fid_av* handle, fi_addr_t* indices, size_t count, uint64_t /*flags*/) {
  const Locked lock;
  auto& av = *static_cast<AddressVector*>(handle);
  for (size_t i = 0; i < count; ++i) {
    const Address address = av.at(indices[i]);
    if (address == 0) {
      world().breach(WEFT_SIM_RULE_API, "fi_av_remove of an entry that does not exist");
      return -FI_EINVAL;
    }
    size_t& insertions = av.entries[indices[i]].insertions;
    if (insertions > 1) {
      --insertions;
    } else {
      remove_one(av, victim_of_removal(av, address));
    }
  }
  return 0;
}

int look_up_address(fid_av* handle, fi_addr_t index, void* name, size_t* bytes) {
  const Locked lock;
  const auto& av = *static_cast<AddressVector*>(handle);
  if (av.at(index) == 0) return -FI_EINVAL;
  const size_t name_bytes = av.domain->interface->name_bytes;
  std::memcpy(name, name_of(*av.domain, av.at(index)).data(), std::min(*bytes, name_bytes));
  *bytes = name_bytes;
  return 0;
}

const char* print_address(fid_av* handle, const void* name, char* text, size_t* bytes) {
  const Address address = address_in(*static_cast<AddressVector*>(handle)->domain, name);
  *bytes = 1 + std::snprintf(text, *bytes, "sim://%d/%" PRIu64, process_of(address),
                             address - inbox_of(address));
  return text;
}

int close_address_vector(fid* handle) {
  const Locked lock;
  auto& av = as<AddressVector>(handle);
  if (!av.endpoints.empty()) return refuse_close("an address vector", av.endpoints.size());
  --av.domain->children;
  --world().counts[WEFT_SIM_AVS];
  world().counts[WEFT_SIM_AV_ENTRIES] -= av.index_of.size();
  delete &av;
  return 0;
}

}  // namespace

std::array<Address, 4> name_of(const Domain& domain, Address address) {
  // As on EFA: 16 bytes of GID, 2 of queue-pair number, 2 of padding and 4 of Q_Key.
  const bool has_queue_pairs = domain.profile->efa && !domain.profile->unchecked;
  const Address gid = has_queue_pairs ? nic_of(address) << (kSlotBits + kLifeBits) : address;
  const Address rest = address - gid;
  return {gid, ~gid, rest >> kLifeBits | (rest - slot_of(rest)) << 32,
          address * 0x9e3779b97f4a7c15};
}

int open_address_vector(fid_domain* domain, fi_av_attr* /*attr*/, fid_av** result, void* context) {
  static fi_ops fid_ops = make_fid_ops(close_address_vector);
  static auto ops = make_table<fi_ops_av>([](auto& table) {
    table.insert = insert_addresses;
    table.insertsvc = Unsupported();
    table.insertsym = Unsupported();
    table.remove = remove_addresses;
    table.lookup = look_up_address;
    table.straddr = print_address;
  });
  const Locked lock;
  if (const int error = world().enter(WEFT_SIM_AV_OPEN)) return error;
  auto* av = new AddressVector{};
  av->fid = {FI_CLASS_AV, context, &fid_ops};
  av->ops = &ops;
  av->domain = static_cast<Domain*>(domain);
  ++av->domain->children;
  ++world().counts[WEFT_SIM_AVS];
  *result = av;
  return 0;
}

}  // namespace weft::sim
