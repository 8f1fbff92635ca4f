// One end of a test of one device: a short and a long message from host memory, then the same from
// GPU memory where there is some. It runs in the child, and keeps its first error.
#pragma once

#include "cli/traffic/lane.h"

namespace weft::cli::doctor {

class Stream {
 public:
  // A receiving end listens at once. A sending end connects to the receiver's handle.
  explicit Stream(traffic::Site& site);
  Stream(traffic::Site& site, const traffic::Handle& handle);
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  const traffic::Handle& handle() const { return lane_.handle; }

  // Never waits or throws. Returns whether anything was achieved.
  bool advance();

  bool is_busy() const { return error_.empty() && message_ < kMessages; }
  void give_up(double waited_s);
  const std::string& error() const { return wrong_data_.empty() ? error_ : wrong_data_; }

 private:
  static constexpr size_t kMessages = 4;

  traffic::Batch batch() const;
  bool is_on_gpu() const { return message_ >= kMessages / 2 && site_.gpu >= 0; }
  void begin_message();
  void verify();

  const traffic::Site& site_;
  traffic::Lane lane_;
  size_t message_ = 0;
  std::string error_;
  std::string wrong_data_;  // does not end the stream, which would leave the sender waiting
};

}  // namespace weft::cli::doctor
