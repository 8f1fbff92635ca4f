#include "cli/doctor/stream.h"

#include "weft/base/text.h"

namespace weft::cli::doctor {

using driver::Memory;
using End = traffic::Lane::End;

Stream::Stream(traffic::Site& site) : site_(site), lane_(site, End::receiving) {
  try {
    if (site.gpu >= 0) driver::use_gpu(site.gpu);
    lane_.listen();
  } catch (const Error& error) {
    error_ = error.what();
  }
}

Stream::Stream(traffic::Site& site, const traffic::Handle& handle)
    : site_(site), lane_(site, End::sending) {
  lane_.handle = handle;
}

Stream::~Stream() {
  try {
    lane_.close();
  } catch (const Error&) {
    // The verdict has been given by now, and a failed connection may well refuse.
  }
}

bool Stream::advance() {
  if (!is_busy()) return false;
  try {
    if (site_.gpu >= 0) driver::use_gpu(site_.gpu);
    if (lane_.comm() == nullptr) {
      if (!lane_.establish()) return false;
    } else {
      const bool moved = lane_.post(1) || lane_.collect();
      if (!lane_.is_finished()) return moved;
      if (!lane_.sends() && wrong_data_.empty()) verify();
      ++message_;
    }
    if (message_ < kMessages) begin_message();
  } catch (const Error& error) {
    error_ = error.what();
  }
  return true;
}

void Stream::give_up(double waited_s) {
  if (!is_busy()) return;
  error_ = lane_.comm() == nullptr
               ? format("no connection within %g s", waited_s)
               : format("connected, but a message of %zu bytes made no progress for %g s",
                        batch().size, waited_s);
}

traffic::Batch Stream::batch() const {
  return {.size = message_ % 2 == 0 ? size_t{1001} : size_t{(1 << 20) + 3},
          .count = 1,
          .key = traffic::make_key({uint64_t(site_.device), message_})};
}

void Stream::begin_message() {
  constexpr size_t kBufferBytes = 2 << 20;  // DMA-BUF wants whole pages
  if (message_ % 2 == 0) lane_.equip(kBufferBytes, is_on_gpu() ? Memory::cuda : Memory::host);
  lane_.fill(batch());
  lane_.begin(batch());
}

void Stream::verify() {
  if (const std::optional<int> size = lane_.wrong_size()) {
    wrong_data_ = format("wrong data: %d bytes arrived of %zu", *size, batch().size);
  } else if (const traffic::Damage damage = lane_.check(batch()); damage.wrong_bytes > 0) {
    wrong_data_ = format("wrong data at byte %zu of %zu, in %s memory", damage.first, batch().size,
                         is_on_gpu() ? "GPU" : "host");
  }
}

}  // namespace weft::cli::doctor
