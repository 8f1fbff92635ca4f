#include "cli/doctor/stream.h"

#include <unistd.h>

#include <algorithm>

#include "weft/base/text.h"

namespace weft::cli::doctor {
namespace {

using driver::check;
using driver::Memory;

constexpr size_t kShortBytes = 1001;
constexpr size_t kLongBytes = (1 << 20) + 3;
constexpr int kTag = 1;

size_t size_of_message(size_t message) { return message % 2 == 0 ? kShortBytes : kLongBytes; }

}  // namespace

Stream::Stream(const Site& site) : site_(site), sends_(false) {
  try {
    check(site_.net.listen(site_.context, site_.device, handle_.data(), &listener_), "listen");
  } catch (const Error& error) {
    error_ = error.what();
  }
}

Stream::Stream(const Site& site, const std::string& handle) : site_(site), sends_(true) {
  handle.copy(handle_.data(), handle_.size());
}

// The verdict has been given by now, and a failed connection may well refuse these calls.
Stream::~Stream() {
  driver::Net& net = site_.net;
  for (const Region& each : regions_) {
    if (each.mhandle != nullptr) (void)net.dereg_mr(comm_, each.mhandle);
  }
  if (comm_ != nullptr) (void)(sends_ ? net.close_send(comm_) : net.close_recv(comm_));
  if (listener_ != nullptr) (void)net.close_listen(listener_);
}

bool Stream::advance() {
  if (!is_busy()) return false;
  try {
    if (site_.gpu >= 0) driver::use_gpu(site_.gpu);
    if (comm_ == nullptr) return connect();
    return request_ == nullptr ? post() : finish();
  } catch (const Error& error) {
    error_ = error.what();
    return true;
  }
}

void Stream::give_up(double waited_s) {
  if (!is_busy()) return;
  error_ = comm_ == nullptr
               ? format("no connection within %g s", waited_s)
               : format("connected, but a message of %zu bytes made no progress for %g s",
                        size_of_message(message_), waited_s);
}

bool Stream::connect() {
  driver::Net& net = site_.net;
  if (sends_) {
    check(net.connect(site_.context, site_.device, handle_.data(), &comm_), "connect");
  } else {
    check(net.accept(listener_, &comm_), "accept");
  }
  if (comm_ == nullptr) return false;
  add_region(Memory::host);
  if (site_.gpu >= 0) add_region(Memory::cuda);
  return true;
}

void Stream::add_region(Memory memory) {
  const size_t size = 2 << 20;  // DMA-BUF wants whole pages
  Region& added = regions_.emplace_back(Region{driver::Buffer(size, memory, site_.gpu)});
  void* data = added.buffer.data();
  const int type = added.buffer.type();
  const int fd = memory == Memory::cuda && site_.dmabuf ? added.buffer.export_dmabuf() : -1;
  if (fd < 0) {
    check(site_.net.reg_mr(comm_, data, size, type, &added.mhandle),
          memory == Memory::cuda ? "regMr of GPU memory" : "regMr");
    return;
  }
  const Status status = site_.net.reg_mr_dmabuf(comm_, data, size, type, 0, fd, &added.mhandle);
  close(fd);
  check(status, "regMrDmaBuf");
}

// No two messages or devices have the same content, and none repeats within itself.
std::vector<uint8_t> Stream::content() const {
  std::vector<uint8_t> bytes(size_of_message(message_));
  uint64_t state = site_.device * kMessages + message_;
  for (uint8_t& byte : bytes) {
    state = state * 6364136223846793005 + 1442695040888963407;
    byte = static_cast<uint8_t>(state >> 56);
  }
  return bytes;
}

bool Stream::post() {
  Region& memory = region();
  size_t size = size_of_message(message_);
  if (!prepared_) {
    std::vector<uint8_t> bytes = content();
    // A byte that never arrives cannot be right by chance.
    for (uint8_t& byte : bytes) byte = sends_ ? byte : ~byte;
    memory.buffer.write(0, bytes.data(), size);
    prepared_ = true;
  }
  void* data = memory.buffer.data();
  int tag = kTag;
  if (sends_) {
    check(site_.net.isend(comm_, data, size, tag, memory.mhandle, &request_), "isend");
  } else {
    check(site_.net.irecv(comm_, 1, &data, &size, &tag, &memory.mhandle, &request_), "irecv");
  }
  return request_ != nullptr;
}

bool Stream::finish() {
  int done = 0;
  int size = 0;
  check(site_.net.test(request_, &done, flushing_ ? nullptr : &size), "test");
  if (done == 0) return false;
  request_ = nullptr;
  if (!sends_ && !flushing_) {
    if (static_cast<size_t>(size) != size_of_message(message_) && wrong_data_.empty()) {
      wrong_data_ = format("wrong data: %d bytes arrived of %zu", size, size_of_message(message_));
    }
    if (Region& memory = region(); memory.buffer.memory() == Memory::cuda) {
      void* data = memory.buffer.data();
      check(site_.net.iflush(comm_, 1, &data, &size, &memory.mhandle, &request_), "iflush");
      flushing_ = request_ != nullptr;
      if (flushing_) return true;
    }
  }
  if (!sends_ && wrong_data_.empty()) verify();
  flushing_ = prepared_ = false;
  ++message_;
  return true;
}

void Stream::verify() {
  const std::vector<uint8_t> wanted = content();
  std::vector<uint8_t> arrived(wanted.size());
  region().buffer.read(0, arrived.data(), arrived.size());
  const auto wrong = std::mismatch(wanted.begin(), wanted.end(), arrived.begin()).first;
  if (wrong == wanted.end()) return;
  wrong_data_ = format("wrong data at byte %td of %zu, in %s memory", wrong - wanted.begin(),
                       wanted.size(), region().buffer.memory() == Memory::cuda ? "GPU" : "host");
}

}  // namespace weft::cli::doctor
