#include "weft/fabric/address_book.h"

#include <rdma/fi_errno.h>

namespace weft::fabric {

fi_addr_t AddressBook::acquire(const Address& address) {
  auto known = by_address_.find(address);
  if (known == by_address_.end()) {
    fi_addr_t number = FI_ADDR_NOTAVAIL;
    const int inserted = fi_av_insert(vector_, address.bytes.data(), 1, &number, 0, nullptr);
    check(inserted == 0 ? -FI_EADDRNOTAVAIL : inserted, "fi_av_insert", domain_.name());
    Entry& entry = entries_.emplace_front();
    entry.address = address;
    entry.number = number;
    if (domain_.capabilities().on_sockets()) entry.sockets.emplace(address);
    by_number_[number] = entries_.begin();
    known = by_address_.emplace(address, entries_.begin()).first;
  }
  ++known->second->paths;
  return known->second->number;
}

void AddressBook::release(fi_addr_t number, bool may_remove) {
  const auto known = by_number_.find(number);
  if (known == by_number_.end() || --known->second->paths != 0) return;
  if (may_remove && !domain_.defects().removes_wrong_address) remove(known->second);
}

// Of several entries for one queue pair, the provider removes the newest correctly.
void AddressBook::remove_all() {
  while (!entries_.empty()) remove(entries_.begin());
}

// If the provider refuses, its entry merely stays until the vector closes.
void AddressBook::remove(Entries::iterator entry) {
  by_address_.erase(entry->address);
  by_number_.erase(entry->number);
  fi_av_remove(vector_, &entry->number, 1, 0);
  entries_.erase(entry);
}

}  // namespace weft::fabric
