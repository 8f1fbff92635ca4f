#include "weft/base/environment.h"

#include <unistd.h>

#include <deque>
#include <mutex>

#include "weft/base/text.h"

namespace weft::environment {
namespace {

// Everything ever published. A reader may hold any of it, even during exit, so it is never freed.
struct Published {
  std::mutex mutex;
  std::deque<std::string> entries;
  std::deque<std::vector<char*>> arrays;
};

Published& published() {
  static auto* const instance = new Published;
  return *instance;
}

std::vector<char*> current_entries() {
  std::vector<char*> entries;
  for (char** entry = __atomic_load_n(&environ, __ATOMIC_ACQUIRE); entry && *entry; ++entry) {
    entries.push_back(*entry);
  }
  return entries;
}

bool defines(std::string_view entry, std::string_view name) {
  return entry.starts_with(name) && entry.substr(name.size()).starts_with('=');
}

// The caller holds the mutex. A null value removes the variable.
void publish(const std::string& name, const std::string* value) {
  Published& store = published();
  std::vector<char*> entries = current_entries();
  std::erase_if(entries, [&](const char* entry) { return defines(entry, name); });
  if (value) entries.push_back(store.entries.emplace_back(name + "=" + *value).data());
  entries.push_back(nullptr);
  __atomic_store_n(&environ, store.arrays.emplace_back(std::move(entries)).data(),
                   __ATOMIC_RELEASE);
}

}  // namespace

std::optional<std::string> find(std::string_view name) {
  for (const char* entry : current_entries()) {
    if (defines(entry, name)) return entry + name.size() + 1;
  }
  return std::nullopt;
}

std::string get(std::string_view name) { return std::string(trim(find(name).value_or(""))); }

std::vector<Variable> all() {
  std::vector<Variable> variables;
  for (const std::string_view entry : current_entries()) {
    const size_t equals = entry.find('=');
    if (equals == std::string_view::npos) continue;
    variables.push_back(
        {std::string(entry.substr(0, equals)), std::string(entry.substr(equals + 1))});
  }
  return variables;
}

std::vector<Variable> set_defaults(const std::vector<Variable>& defaults) {
  const std::lock_guard lock(published().mutex);
  std::vector<Variable> applied;
  for (const Variable& variable : defaults) {
    if (!get(variable.name).empty()) continue;
    publish(variable.name, &variable.value);
    applied.push_back(variable);
  }
  return applied;
}

void set(const std::string& name, const std::string& value) {
  const std::lock_guard lock(published().mutex);
  publish(name, &value);
}

void unset(const std::string& name) {
  const std::lock_guard lock(published().mutex);
  if (find(name)) publish(name, nullptr);
}

}  // namespace weft::environment
