// How failure travels. Set-up code throws Error, and destructors undo its work. The data path
// never throws for a fault of the network: it records a Status on the comm.
#pragma once

#include <stdexcept>
#include <string>

namespace weft {

// The values are NCCL's result codes.
enum class [[nodiscard]] Status : int{
    ok = 0,
    cuda_error = 1,
    system_error = 2,
    internal_error = 3,
    invalid_argument = 4,
    invalid_usage = 5,
    remote_error = 6,
};

// The message is one line for the user: the cause, then the remedy if one is known.
class Error : public std::runtime_error {
 public:
  Error(Status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  Status status() const { return status_; }

 private:
  Status status_;
};

// Logs the exception being handled, and gives its result code. An Error can end the process.
Status report_exception(bool aborts) noexcept;

}  // namespace weft
