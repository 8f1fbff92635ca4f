// An operation, from the moment it is described until it hears how it ended.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_eq.h>
#include <sys/uio.h>

#include <cstdint>
#include <string>

#include "weft/base/list.h"
#include "weft/fabric/unconfirmed.h"

namespace weft::fabric {

class Endpoint;
struct Path;

using Completion = fi_cq_data_entry;

struct Failure {
  int error;  // a positive FI_ code
  std::string text;
};

// verbs.h has one kind for each libfabric call. Whoever uses one derives from that, and hears of
// each submission exactly once, from Endpoint's poll(), retry() or close(). Once it has ended, its
// owner may keep it in a list.
class Operation : public fi_context2, public Listed<> {
 public:
  virtual void completed(const Completion& completion) = 0;  // whose `len` is a receive's
  virtual void failed(const Failure& failure) = 0;
  virtual void discarded() = 0;  // the endpoint closed; it may or may not have taken effect

  virtual ssize_t post(const Path& way) = 0;

  iovec local{};
  void* descriptor = nullptr;
  uint64_t flags = FI_COMPLETION;
  Path* path = nullptr;  // from its submission until it ends
  int error = 0;         // of a post that failed
  enum class Part : uint8_t { whole, bytes, notice } part = Part::whole;  // see software.cc
  void*& name;  // what the provider hands back; Roster gives it

 protected:
  explicit Operation(void*& context) : name(context) {}
  ~Operation() = default;
};

// Each lane has its own share of the completion queue, so that data cannot starve control.
enum class Lane : uint8_t { data_out, control_out, data_in, control_in };

// The way from one endpoint to one destination. Its operations are posted in order, and one that
// is refused holds up no other path.
struct Path : Listed<> {
  bool is_connected() const { return address != FI_ADDR_UNSPEC; }
  uint64_t outstanding() const { return submitted - ended; }  // waiting or posted
  bool is_blocked() const { return is_listed(); }

  Endpoint* endpoint = nullptr;
  int32_t* room = nullptr;  // left in its lane
  fi_addr_t address = FI_ADDR_UNSPEC;
  uint64_t submitted = 0;
  uint64_t ended = 0;
  uint64_t retries = 0;
  List<Operation> waiting;
  SocketPath socket;
};

}  // namespace weft::fabric
