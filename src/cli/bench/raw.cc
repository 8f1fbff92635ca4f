#include "cli/bench/raw.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <cstring>
#include <deque>
#include <map>

#include "weft/base/text.h"
#include "weft/fabric/handles.h"

namespace weft::bench {
namespace {

using fabric::open_object;
using fabric::Owned;

struct Operation {
  fi_context2 context;  // first, so that a completion leads here
  struct RawComm* comm;
  int size;
  bool posted;
  bool done;
  bool awaits_write;
  uint16_t sequence;
};

// A listener's handle, and what a sender first sends to it.
struct Contact {
  std::array<char, 64> address;
  uint32_t comm;
  RawComm* connecting;  // the sender's, across retries
};
static_assert(sizeof(Contact) <= nccl::kHandleSize);

// A data message's tag is its receive comm's number; set-up messages add this bit.
constexpr uint64_t kSetUpTag = 1ULL << 32;

struct RawComm {
  struct Endpoint* endpoint = nullptr;
  uint32_t number = 0;
  bool receives = false;
  fi_addr_t peer = FI_ADDR_UNSPEC;
  uint32_t peer_number = 0;

  struct {
    Contact sender;
    std::array<uint64_t, 2> target;  // address and key of the receiver's buffer
  } set_up{};
  Owned<fid_mr> set_up_region;
  Operation greeting{}, targeting{};

  char* buffer = nullptr;
  Owned<fid_mr> region;
  void* descriptor = nullptr;
  uint16_t sequence = 0;
  std::array<Operation, nccl::kMaxRequests> operations{};
  std::bitset<1 << 16> written;  // by sequence
};

struct Endpoint {
  explicit Endpoint(fi_info* chosen) : info(chosen), nic(info->domain_attr->name) {
    fi_cq_attr cq_attributes{};
    cq_attributes.format = FI_CQ_FORMAT_DATA;
    fi_av_attr av_attributes{};
    fabric = open_object<fid_fabric>(
        "fi_fabric", nic, [&](auto out) { return fi_fabric(info->fabric_attr, out, nullptr); });
    domain = open_object<fid_domain>(
        "fi_domain", nic, [&](auto out) { return fi_domain(fabric.get(), info, out, nullptr); });
    cq = open_object<fid_cq>("fi_cq_open", nic, [&](auto out) {
      return fi_cq_open(domain.get(), &cq_attributes, out, nullptr);
    });
    av = open_object<fid_av>("fi_av_open", nic, [&](auto out) {
      return fi_av_open(domain.get(), &av_attributes, out, nullptr);
    });
    ep = open_object<fid_ep>("fi_endpoint", nic, [&](auto out) {
      return fi_endpoint(domain.get(), info, out, nullptr);
    });
    expect(fi_ep_bind(ep.get(), &cq->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
    expect(fi_ep_bind(ep.get(), &av->fid, 0), "fi_ep_bind");
    expect(fi_enable(ep.get()), "fi_enable");
  }

  void expect(ssize_t result, const char* call) const { weft::fabric::check(result, call, nic); }

  RawComm& add_comm() {
    RawComm& comm = comms.emplace_back();
    comm.endpoint = this;
    comm.number = comms.size() - 1;
    comm.set_up_region = register_memory(&comm.set_up, sizeof comm.set_up, FI_SEND | FI_RECV);
    return comm;
  }

  Contact contact_of(const RawComm& comm) const {
    Contact contact{{}, comm.number, nullptr};
    size_t length = contact.address.size();
    expect(fi_getname(&ep->fid, contact.address.data(), &length), "fi_getname");
    return contact;
  }

  void meet(RawComm& comm, const Contact& other) {
    const auto [known, is_new] = peers.try_emplace(other.address);
    if (is_new &&
        fi_av_insert(av.get(), other.address.data(), 1, &known->second, 0, nullptr) != 1) {
      expect(-FI_EINVAL, "fi_av_insert");
    }
    comm.peer = known->second;
    comm.peer_number = other.comm;
  }

  Owned<fid_mr> register_memory(void* data, size_t size, uint64_t access) {
    Owned<fid_mr> region = open_object<fid_mr>("fi_mr_reg", nic, [&](auto out) {
      return fi_mr_reg(domain.get(), data, size, access, 0, ++last_key, 0, out, nullptr);
    });
    if (info->domain_attr->mr_mode & FI_MR_ENDPOINT) {
      expect(fi_mr_bind(region.get(), &ep->fid, 0), "fi_mr_bind");
      expect(fi_mr_enable(region.get()), "fi_mr_enable");
    }
    return region;
  }

  void progress() {
    std::array<fi_cq_data_entry, 16> entries;
    const ssize_t count = fi_cq_read(cq.get(), entries.data(), entries.size());
    if (count == -FI_EAGAIN) return;
    if (count == -FI_EAVAIL) {
      fi_cq_err_entry error{};
      expect(fi_cq_readerr(cq.get(), &error, 0), "fi_cq_readerr");
      expect(-error.err, "a transfer");
    }
    expect(count, "fi_cq_read");
    for (ssize_t i = 0; i < count; ++i) {
      const fi_cq_data_entry& entry = entries[i];
      if (entry.flags & FI_REMOTE_WRITE) {
        comms.at(entry.data >> 16).written.set(entry.data & 0xffff);
        continue;
      }
      Operation& operation = *static_cast<Operation*>(entry.op_context);
      if (entry.flags & FI_RECV) operation.size = static_cast<int>(entry.len);
      operation.done = true;
    }
  }

  // False if the queue was full.
  bool took(ssize_t result, const char* call) {
    result == -FI_EAGAIN ? progress() : expect(result, call);
    return result == 0;
  }

  // Moves a set-up message along, and says whether it is done.
  template <class Message>
  bool exchange(RawComm& comm, Operation& operation, Message& message, bool send) {
    void* descriptor = fi_mr_desc(comm.set_up_region.get());
    if (!operation.posted) {
      operation.posted =
          send ? took(fi_tsend(ep.get(), &message, sizeof message, descriptor, comm.peer,
                               kSetUpTag | comm.peer_number, &operation),
                      "fi_tsend")
               : took(fi_trecv(ep.get(), &message, sizeof message, descriptor, FI_ADDR_UNSPEC,
                               kSetUpTag | comm.number, 0, &operation),
                      "fi_trecv");
    }
    if (!operation.done) progress();
    return operation.done;
  }

  fi_info* info;
  const std::string nic;
  Owned<fid_fabric> fabric;
  Owned<fid_domain> domain;
  Owned<fid_cq> cq;
  Owned<fid_av> av;
  Owned<fid_ep> ep;
  std::map<std::array<char, 64>, fi_addr_t> peers;
  std::deque<RawComm> comms;
  uint64_t last_key = 0;
};

// A context holds one thread's endpoint, so nothing needs a lock. Failures throw.
class Raw final : public driver::Net {
 public:
  explicit Raw(bool writes) : writes_(writes) {
    const Owned<fi_info> hints(fi_allocinfo());
    hints->caps = FI_TAGGED | (writes ? FI_RMA | FI_WRITE | FI_REMOTE_WRITE : 0);
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->cq_data_size = writes ? 4 : 0;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    info_ = open_object<fi_info>("fi_getinfo", "of any kind", [&](auto out) {
      return fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), out);
    });
  }

  int version() const override { return 0; }
  const char* name() const override { return info_->fabric_attr->prov_name; }

  Status init(void** context, uint64_t, nccl::Profiler) override {
    *context = new Endpoint(info_.get());
    return Status::ok;
  }
  Status finalize(void* context) override {
    delete static_cast<Endpoint*>(context);
    return Status::ok;
  }
  Status devices(int* count) override {
    *count = 1;
    return Status::ok;
  }
  Status get_properties(int, driver::Properties* properties) override {
    properties->name = format("%s on %s", name(), info_->domain_attr->name);
    properties->pointer_support = nccl::kHostMemory;
    return Status::ok;
  }

  Status listen(void* context, int, void* handle, void** listener) override {
    RawComm& comm = static_cast<Endpoint*>(context)->add_comm();
    comm.receives = true;
    const Contact contact = comm.endpoint->contact_of(comm);
    std::memcpy(handle, &contact, sizeof contact);
    *listener = &comm;
    return Status::ok;
  }

  Status connect(void* context, int, void* handle, void** result, driver::Pair) override {
    Endpoint& endpoint = *static_cast<Endpoint*>(context);
    Contact contact{};
    std::memcpy(&contact, handle, sizeof contact);
    if (!contact.connecting) {
      contact.connecting = &endpoint.add_comm();
      contact.connecting->set_up.sender = endpoint.contact_of(*contact.connecting);
      endpoint.meet(*contact.connecting, contact);
      std::memcpy(handle, &contact, sizeof contact);
    }
    RawComm& comm = *contact.connecting;
    *result = endpoint.exchange(comm, comm.greeting, comm.set_up.sender, true) ? &comm : nullptr;
    return Status::ok;
  }

  Status accept(void* listener, void** result, driver::Pair) override {
    RawComm& comm = comm_of(listener);
    *result =
        comm.endpoint->exchange(comm, comm.greeting, comm.set_up.sender, false) ? &comm : nullptr;
    if (*result) comm.endpoint->meet(comm, comm.set_up.sender);
    return Status::ok;
  }

  Status reg_mr(void* opaque, void* data, size_t size, int, void** mhandle) override {
    RawComm& comm = comm_of(opaque);
    const uint64_t access = writes_ ? (comm.receives ? FI_REMOTE_WRITE : FI_WRITE)
                                    : (comm.receives ? FI_RECV : FI_SEND);
    comm.buffer = static_cast<char*>(data);
    comm.region = comm.endpoint->register_memory(data, size, access);
    comm.descriptor = fi_mr_desc(comm.region.get());
    *mhandle = comm.region.get();
    if (writes_ && comm.receives) {
      const bool by_address = info_->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
      comm.set_up.target = {by_address ? reinterpret_cast<uint64_t>(data) : 0,
                            fi_mr_key(comm.region.get())};
      while (!comm.endpoint->exchange(comm, comm.targeting, comm.set_up.target, true)) {
      }
    }
    return Status::ok;
  }
  Status reg_mr_dmabuf(void*, void*, size_t, int, uint64_t, int, void**) override {
    return Status::invalid_usage;
  }
  Status dereg_mr(void* comm, void*) override {
    comm_of(comm).region.reset();
    return Status::ok;
  }

  Status isend(void* opaque, void* data, size_t size, int, void*, void** request, void*) override {
    RawComm& comm = comm_of(opaque);
    Endpoint& endpoint = *comm.endpoint;
    Operation& operation = prepare(comm, size);
    if (!writes_) {
      operation.posted = endpoint.took(fi_tsend(endpoint.ep.get(), data, size, comm.descriptor,
                                                comm.peer, comm.peer_number, &operation),
                                       "fi_tsend");
    } else if (endpoint.exchange(comm, comm.targeting, comm.set_up.target, false)) {
      const auto [address, key] = comm.set_up.target;
      operation.posted = endpoint.took(
          fi_writedata(endpoint.ep.get(), data, size, comm.descriptor,
                       comm.peer_number << 16 | comm.sequence, comm.peer,
                       address + (static_cast<char*>(data) - comm.buffer), key, &operation),
          "fi_writedata");
    }
    return hand_out(operation, request);
  }

  Status irecv(void* opaque, int, void** data, size_t* sizes, int*, void**, void** request,
               void**) override {
    RawComm& comm = comm_of(opaque);
    Operation& operation = prepare(comm, *sizes);
    operation.awaits_write = writes_;
    operation.posted =
        writes_ ||
        comm.endpoint->took(fi_trecv(comm.endpoint->ep.get(), *data, *sizes, comm.descriptor,
                                     FI_ADDR_UNSPEC, comm.number, 0, &operation),
                            "fi_trecv");
    return hand_out(operation, request);
  }

  Status iflush(void*, int, void**, int*, void**, void**) override { return Status::invalid_usage; }

  Status test(void* request, int* done, int* sizes) override {
    Operation& operation = *static_cast<Operation*>(request);
    if (!finished(operation)) operation.comm->endpoint->progress();
    *done = finished(operation);
    *sizes = operation.size;
    return Status::ok;
  }

  // Comms last as long as their endpoint.
  Status close_send(void*) override { return Status::ok; }
  Status close_recv(void*) override { return Status::ok; }
  Status close_listen(void*) override { return Status::ok; }

 private:
  static RawComm& comm_of(void* opaque) { return *static_cast<RawComm*>(opaque); }

  static Operation& prepare(RawComm& comm, size_t size) {
    return comm.operations[comm.sequence % comm.operations.size()] = {
               {}, &comm, static_cast<int>(size), false, false, false, comm.sequence};
  }

  static Status hand_out(Operation& operation, void** request) {
    operation.comm->sequence += operation.posted;
    *request = operation.posted ? &operation : nullptr;
    return Status::ok;
  }

  static bool finished(Operation& operation) {
    if (operation.awaits_write && operation.comm->written[operation.sequence]) {
      operation.comm->written[operation.sequence] = false;
      operation.done = true;
    }
    return operation.done;
  }

  bool writes_;
  Owned<fi_info> info_;
};

}  // namespace

std::unique_ptr<driver::Net> open_raw(const std::string& plugin) {
  return std::make_unique<Raw>(plugin == "raw-write");
}

}  // namespace weft::bench
