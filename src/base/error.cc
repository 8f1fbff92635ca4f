#include "weft/base/error.h"

#include <cstdlib>

#include "weft/base/log.h"

namespace weft {

Status report_exception(bool aborts) noexcept {
  try {
    try {
      throw;
    } catch (const Error& error) {
      log::warn(error.what());
      if (aborts) std::abort();
      return error.status();
    } catch (const std::bad_alloc&) {
      log::warn("out of memory.");
    } catch (const std::exception& error) {
      log::warn(error.what());
    }
  } catch (...) {
    return Status::internal_error;
  }
  return Status::system_error;
}

}  // namespace weft
