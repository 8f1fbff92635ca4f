#include "cli/top/terminal.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/text.h"

namespace weft::cli {
namespace {

// The alternate screen, the cursor and line wrapping.
constexpr char kEnter[] = "\033[?1049h\033[?25l\033[?7l";
constexpr char kLeave[] = "\033[?7h\033[?25h\033[?1049l";

winsize window() {
  winsize size{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  if (size.ws_row == 0 || size.ws_col == 0) return {24, 80, 0, 0};
  return size;
}

void send(const char* sequence) {
  fputs(sequence, stdout);
  fflush(stdout);
}

std::string decode_keys(std::string_view input) {
  constexpr std::pair<std::string_view, char> kSequences[] = {{"A", 'k'},  {"B", 'j'}, {"5~", 'b'},
                                                              {"6~", ' '}, {"H", 'g'}, {"1~", 'g'}};
  std::string keys;
  while (!input.empty()) {
    if (!input.starts_with("\033[") && !input.starts_with("\033O")) {
      keys += input[0];
      input.remove_prefix(1);
      continue;
    }
    input.remove_prefix(2);
    const size_t parameters = std::min(input.find_first_not_of("0123456789;"), input.size());
    const std::string_view sequence = input.substr(0, parameters + 1);
    for (const auto& [known, key] : kSequences) {
      if (sequence == known) keys += key;
    }
    input.remove_prefix(sequence.size());
  }
  return keys;
}

}  // namespace

bool Terminal::is_available() {
  const std::string kind = environment::get("TERM");
  return isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && !kind.empty() && kind != "dumb";
}

Terminal::Terminal() {
  sigset_t handled;
  sigemptyset(&handled);
  for (int number : {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGTSTP, SIGWINCH}) {
    sigaddset(&handled, number);
  }
  signals_ = signalfd(-1, &handled, SFD_CLOEXEC);
  if (signals_ < 0) throw Error(Status::system_error, format("signalfd: %s", strerror(errno)));
  tcdrain(STDIN_FILENO);  // in the background, this stops until the shell hands the terminal over
  sigprocmask(SIG_BLOCK, &handled, &original_mask_);
  tcgetattr(STDIN_FILENO, &original_);
  enter();
}

Terminal::~Terminal() {
  leave();
  close(signals_);
  sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
}

void Terminal::enter() {
  termios keys = original_;
  keys.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO);
  keys.c_cc[VMIN] = 1;
  keys.c_cc[VTIME] = 0;
  tcsetattr(STDIN_FILENO, TCSANOW, &keys);
  send(kEnter);
}

void Terminal::leave() const {
  send(kLeave);
  tcsetattr(STDIN_FILENO, TCSANOW, &original_);
}

size_t Terminal::rows() const { return window().ws_row; }

void Terminal::draw(const std::string& title, const Lines& body) const {
  const winsize size = window();
  std::string frame = "\033[H\033[7m";
  frame += clip(title + std::string(size.ws_col, ' '), size.ws_col) + "\033[m";
  for (size_t row = 0; row + 1 < size.ws_row; ++row) {
    frame += "\r\n\033[K";
    if (row < body.size()) frame += clip(body[row], size.ws_col);
  }
  print(frame);
}

// Lets the signal take its usual effect on a restored terminal. After a stop, carries on.
void Terminal::handle_signal() {
  signalfd_siginfo info{};
  if (read(signals_, &info, sizeof info) != sizeof info || info.ssi_signo == SIGWINCH) return;
  leave();
  sigset_t blocked;
  sigprocmask(SIG_SETMASK, &original_mask_, &blocked);
  raise(static_cast<int>(info.ssi_signo));
  tcdrain(STDIN_FILENO);
  sigprocmask(SIG_SETMASK, &blocked, nullptr);
  enter();
}

std::string Terminal::wait_for_keys(std::chrono::steady_clock::time_point deadline) {
  using namespace std::chrono;
  const auto left_ms = ceil<milliseconds>(deadline - steady_clock::now()).count();
  pollfd sources[] = {{signals_, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}};
  if (poll(sources, 2, static_cast<int>(std::max<int64_t>(left_ms, 0))) <= 0) return {};
  if (sources[0].revents != 0) {
    handle_signal();
    return {};
  }
  char input[256];
  const ssize_t length = read(STDIN_FILENO, input, sizeof input);
  return length > 0 ? decode_keys({input, static_cast<size_t>(length)}) : "q";
}

}  // namespace weft::cli
