// Reading sysfs and procfs, where anything may be missing: failure gives an empty result.
#pragma once

#include <string>
#include <vector>

namespace weft::platform {

// The start of a regular file, at most 64 KiB, without surrounding spaces.
std::string read_text(const std::string& path);

// Sorted, without hidden entries.
std::vector<std::string> list_folder(const std::string& path);

// 0 if a device file opens for reading and writing, or else errno.
int error_of_opening(const std::string& path);

std::string read_link(const std::string& path);
std::string real_path(const std::string& path);

}  // namespace weft::platform
