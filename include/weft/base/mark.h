// Names a rare branch. CI fails unless some test reaches each one.
#pragma once

// Only a test program defines this.
extern "C" [[gnu::weak, gnu::visibility("default")]] void weft_test_mark(const char* name);

namespace weft {

// `name` is a literal in lower case with hyphens, on the same line: CI finds it in the source.
inline void mark(const char* name) {
  if (weft_test_mark) weft_test_mark(name);
}

}  // namespace weft
