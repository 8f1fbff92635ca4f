// String helpers for set-up and error paths.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weft {

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);

std::string_view trim(std::string_view text);
bool equal_ignoring_case(std::string_view a, std::string_view b);

// The trimmed, non-empty items of a list.
std::vector<std::string> split(std::string_view list, char separator = ',');

}  // namespace weft
