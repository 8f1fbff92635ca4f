// Values as bytes, between processes of one build of the tool. A value is a string, a vector, a
// struct that ties its members in `fields`, or anything that can be copied byte by byte.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "weft/base/error.h"

namespace weft::launch {

// Each item of a vector or a struct follows its length.
using Length = uint32_t;

inline std::string to_item(std::string_view bytes) {
  const auto length = static_cast<Length>(bytes.size());
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(bytes);
}

// Nothing if too few bytes are there to tell.
inline std::optional<Length> first_length(std::string_view items) {
  Length length = 0;
  if (items.size() < sizeof length) return std::nullopt;
  std::memcpy(&length, items.data(), sizeof length);
  return length;
}

template <class Value>
std::string to_bytes(const Value& value) {
  std::string bytes;
  if constexpr (std::is_same_v<Value, std::string>) {
    bytes = value;
  } else if constexpr (std::is_trivially_copyable_v<Value>) {
    bytes.assign(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (requires { value.begin(); }) {
    for (const auto& item : value) bytes += to_item(to_bytes(item));
  } else {
    std::apply([&](auto&... field) { ((bytes += to_item(to_bytes(field))), ...); },
               Value::fields(value));
  }
  return bytes;
}

// Throws Error for bytes that are not such a value.
template <class Value>
Value from_bytes(std::string_view bytes) {
  const auto expect = [](bool well_formed) {
    if (well_formed) return;
    throw Error(Status::remote_error,
                "another rank sent a malformed message; "
                "do all ranks run the same build with the same options?");
  };
  [[maybe_unused]] const auto take = [&]<class Item>(Item& item) {
    const std::optional<Length> length = first_length(bytes);
    expect(length && *length <= bytes.size() - sizeof(Length));
    item = from_bytes<Item>(bytes.substr(sizeof(Length), *length));
    bytes.remove_prefix(sizeof(Length) + *length);
  };
  Value value{};
  if constexpr (std::is_same_v<Value, std::string>) {
    value = bytes;
  } else if constexpr (std::is_trivially_copyable_v<Value>) {
    expect(bytes.size() == sizeof value);
    std::memcpy(&value, bytes.data(), sizeof value);
  } else if constexpr (requires { value.begin(); }) {
    while (!bytes.empty()) take(value.emplace_back());
  } else {
    std::apply([&](auto&... field) { (take(field), ...); }, Value::fields(value));
    expect(bytes.empty());
  }
  return value;
}

}  // namespace weft::launch
