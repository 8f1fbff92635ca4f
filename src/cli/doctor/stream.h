// One end of a connection that carries a few messages of known content: a short and a long one
// from host memory, then the same from GPU memory where there is some. It runs in the child.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "driver/buffer.h"
#include "driver/net.h"

namespace weft::cli::doctor {

class Stream {
 public:
  struct Site {
    driver::Net& net;
    void* context;
    int device;
    int gpu;  // -1 for none
    bool dmabuf;
  };

  // A receiving end listens at once. A sending end connects to the receiver's handle.
  explicit Stream(const Site& site);
  Stream(const Site& site, const std::string& handle);
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  std::string handle() const { return {handle_.data(), handle_.size()}; }

  // Never waits or throws. Returns whether anything was achieved.
  bool advance();

  bool is_busy() const { return error_.empty() && message_ < kMessages; }
  void give_up(double waited_s);
  const std::string& error() const { return wrong_data_.empty() ? error_ : wrong_data_; }

 private:
  static constexpr size_t kMessages = 4;

  struct Region {
    driver::Buffer buffer;
    void* mhandle = nullptr;
  };

  bool connect();
  void add_region(driver::Memory memory);
  bool post();
  bool finish();
  void verify();
  Region& region() { return message_ < kMessages / 2 ? regions_.front() : regions_.back(); }
  std::vector<uint8_t> content() const;

  Site site_;
  const bool sends_;
  std::array<char, nccl::kHandleSize> handle_{};
  void* listener_ = nullptr;
  void* comm_ = nullptr;
  std::vector<Region> regions_;
  size_t message_ = 0;
  bool prepared_ = false;
  bool flushing_ = false;
  void* request_ = nullptr;
  std::string error_;
  std::string wrong_data_;  // does not end the stream, which would leave the sender waiting
};

}  // namespace weft::cli::doctor
