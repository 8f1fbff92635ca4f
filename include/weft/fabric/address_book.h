#pragma once

#include <list>
#include <map>
#include <optional>
#include <set>

#include "weft/fabric/domain.h"
#include "weft/fabric/forks.h"

namespace weft::fabric {

// The entries of one address vector, each shared by all the paths to that address.
class AddressBook {
 public:
  AddressBook(const Domain& domain, fid_av* vector) : domain_(domain), vector_(vector) {}

  fi_addr_t acquire(const Address& address);
  // The entry goes with its last path, if that is allowed and the provider can do it.
  // If any of them `is_busy` with an operation, it waits for remove_released().
  void release(fi_addr_t number, bool may_remove, bool is_busy);
  void remove_released();
  void remove_all();

 private:
  struct Entry {
    Address address;
    fi_addr_t number = FI_ADDR_NOTAVAIL;
    uint32_t paths = 0;
    bool may_be_busy = false;
    std::optional<KeptFromChildren> sockets;
  };
  using Entries = std::list<Entry>;

  void remove(Entries::iterator entry);

  const Domain& domain_;
  fid_av* const vector_;
  Entries entries_;  // newest first
  std::map<Address, Entries::iterator> by_address_;
  std::map<fi_addr_t, Entries::iterator> by_number_;
  std::set<fi_addr_t> released_;
};

}  // namespace weft::fabric
