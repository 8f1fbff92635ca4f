// How a subcommand of `weft` describes itself. main.cc alone turns that into a parser, which keeps
// the parser's large header out of every other file.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <variant>
#include <vector>

namespace weft::cli {

// A number of bytes, given with an optional K, M or G (powers of 1024).
struct ByteSize {
  uint64_t* bytes;
};

struct Option {
  // As in "-b,--minbytes". A name with no dash is a positional argument.
  std::string names;
  // Holds the default and receives the value. A bool makes a flag; a vector can be repeated.
  std::variant<bool*, int*, double*, std::string*, std::vector<std::string>*, ByteSize> target;
  std::string help;
  std::vector<std::string> choices = {};  // for a string; empty allows any
  double min = 0;                         // for a number or a size
  double max = std::numeric_limits<int>::max();
};

// The targets must outlive the Command, for example by a shared_ptr that `run` holds.
struct Command {
  std::string name;
  std::string summary;
  std::vector<Option> options;
  // Returns the exit status. If it throws, main prints the message and exits with kFailure.
  std::function<int()> run;
};

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;

}  // namespace weft::cli
