#include "tests/support/marks.h"

#include <fcntl.h>
#include <sys/uio.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "weft/base/mark.h"

namespace weft::test {
namespace {

// Marks are reached on the data path and under the plugin's locks, so nothing here allocates or
// waits. A name is a literal of a library that is never unloaded.
struct Tally {
  std::atomic<const char*> name;
  std::atomic<uint64_t> count;
};
Tally tallies[1024];

[[noreturn]] void give_up(const char* what) {
  std::perror(what);
  std::abort();
}

int open_record() {
  const char* const path = std::getenv("WEFT_TEST_MARKS");
  if (path == nullptr) return -1;
  const int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (fd < 0) give_up(path);
  return fd;
}

// Opened at the start, since some tests use up every descriptor.
const int record = open_record();

// At once and in one write, since a test may kill this process, and others share the file.
void add_to_record(const char* name) {
  char newline = '\n';
  const iovec line[] = {{const_cast<char*>(name), std::strlen(name)}, {&newline, 1}};
  if (record >= 0 && writev(record, line, 2) < 0) give_up("WEFT_TEST_MARKS");
}

}  // namespace

uint64_t times_reached(std::string_view mark) {
  for (const Tally& tally : tallies) {
    const char* const name = tally.name;
    if (name != nullptr && name == mark) return tally.count;
  }
  return 0;
}

}  // namespace weft::test

void weft_test_mark(const char* name) {
  for (weft::test::Tally& tally : weft::test::tallies) {
    const char* known = nullptr;
    const bool first = tally.name.compare_exchange_strong(known, name);
    if (!first && std::strcmp(known, name) != 0) continue;
    if (first) weft::test::add_to_record(name);
    ++tally.count;
    return;
  }
  std::fputs("there are more marks than tests/support/marks.cc has room for\n", stderr);
  std::abort();
}
