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
  released_.erase(known->second->number);
  return known->second->number;
}

void AddressBook::release(fi_addr_t number, bool may_remove, bool is_busy) {
  const auto known = by_number_.find(number);
  if (known == by_number_.end()) return;
  Entry& entry = *known->second;
  entry.may_be_busy |= is_busy;
  if (--entry.paths != 0 || !may_remove || domain_.defects().removes_wrong_address) return;
  if (entry.may_be_busy)
    released_.insert(number);
  else
    remove(known->second);
}

void AddressBook::remove_released() {
  while (!released_.empty()) remove(by_number_.at(*released_.begin()));
}

// Of several entries for one queue pair, the provider removes the newest correctly.
void AddressBook::remove_all() {
  while (!entries_.empty()) remove(entries_.begin());
}

// If the provider refuses, its entry merely stays until the vector closes.
void AddressBook::remove(Entries::iterator entry) {
  by_address_.erase(entry->address);
  by_number_.erase(entry->number);
  released_.erase(entry->number);
  fi_av_remove(vector_, &entry->number, 1, 0);
  entries_.erase(entry);
}

}  // namespace weft::fabric
