// The process's environment. Other threads, PyTorch's among them, call getenv while NCCL starts,
// and setenv can free the array they are walking. A change here publishes a new array instead.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::environment {

struct Variable {
  std::string name;
  std::string value;
};

// The exact value, which may be empty.
std::optional<std::string> find(std::string_view name);

// The value without surrounding spaces; empty if the variable is unset.
std::string get(std::string_view name);

std::vector<Variable> all();

// Sets those variables that are unset or blank, and returns the ones it set.
std::vector<Variable> set_defaults(const std::vector<Variable>& defaults);

// These replace what is there, so they are not for a variable that the user chose.
void set(const std::string& name, const std::string& value);
void unset(const std::string& name);

}  // namespace weft::environment
