// A full-screen view on the terminal, which is put back as it was on exit, on a signal that ends
// the process, and while it is suspended.
#pragma once

#include <termios.h>

#include <chrono>
#include <csignal>
#include <string>

#include "cli/stats/display.h"

namespace weft::cli {

class Terminal {
 public:
  // Whether standard input and output are a terminal that can move its cursor.
  static bool is_available();

  Terminal();
  ~Terminal();
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;

  size_t rows() const;

  // The title is highlighted. What does not fit is cut off.
  void draw(const std::string& title, const Lines& body) const;

  // Returns the keys pressed, with j, k, space, b and g for the arrow, page and home keys. Returns
  // none at the deadline or when the screen needs redrawing, and q when the terminal is gone.
  std::string wait_for_keys(std::chrono::steady_clock::time_point deadline);

 private:
  void enter();
  void leave() const;
  void handle_signal();

  termios original_{};
  sigset_t original_mask_{};
  int signals_ = -1;
};

}  // namespace weft::cli
