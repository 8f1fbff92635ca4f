#pragma once

#include <vector>

#include "weft/fabric/operation.h"

namespace weft::fabric {

// All the operations of one worker, for a closing endpoint to find its own among. They must last
// until it has closed, so they live in pools. One is enrolled as its Verb is made, so whatever
// else it needs and may not get, such as a buffer, must be an earlier base.
//
// Where a provider may report an operation that has ended, its address will not do as its name: by
// then it may be somebody else's transfer. There a ticket names one use of it. The low bits are its
// place here, and the others count.
class Roster {
 public:
  explicit Roster(bool uses_tickets) : uses_tickets_(uses_tickets) {}

  bool uses_tickets() const { return uses_tickets_; }

  void enrol(Operation& operation) {
    operation.name = uses_tickets_ ? reinterpret_cast<void*>(all_.size() + kNextUse + kNotNull)
                                   : static_cast<fi_context2*>(&operation);
    all_.push_back(&operation);
  }

  // The operation that a report ends, or null if it ended before.
  Operation* claim(void* name) {
    if (!uses_tickets_) return static_cast<Operation*>(static_cast<fi_context2*>(name));
    const auto ticket = reinterpret_cast<uint64_t>(name);
    const uint64_t place = ticket % kNextUse - kNotNull;
    if (place >= all_.size() || all_[place]->name != name) [[unlikely]]
      return nullptr;
    Operation* const operation = all_[place];
    operation->name = reinterpret_cast<void*>(ticket + kNextUse);
    return operation;
  }

  // `visit` may enrol more.
  template <class Visit>
  void for_each(Visit visit) const {
    for (size_t place = 0; place < all_.size(); ++place) visit(*all_[place]);
  }

 private:
  static constexpr uint64_t kNextUse = uint64_t{1} << 24;
  static constexpr uint64_t kNotNull = 1;

  const bool uses_tickets_;
  std::vector<Operation*> all_;
};

}  // namespace weft::fabric
