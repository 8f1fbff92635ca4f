// One contender on every rank. Each rank watches its own server process, so a crash or a stall in
// the plugin becomes an error that says what it was waiting for.
#pragma once

#include <string>
#include <vector>

#include "cli/bench/server.h"

namespace weft::bench {

// All ranks call open, measure and close together.
class Session {
 public:
  // With `record`, a failure is kept in failure(), and from then on this rank only keeps in step.
  enum class OnFailure { raise, record };

  Session(launch::Group& group, const Plan& plan, Contender contender,
          OnFailure on_failure = OnFailure::raise);

  const Description& description() const { return description_; }
  const std::string& failure() const { return failure_; }

  void open(const Role& role);
  std::vector<Sample> measure(size_t size, uint64_t iterations);  // one for each rank
  void close();

  // Finalizes the plugin and checks that its process ends well. Otherwise that is killed.
  void quit();

 private:
  Answer call(const Order& order);  // which is blank after a failure
  Sample connect(uint64_t links_per_peer);

  launch::Group& group_;
  const Plan& plan_;
  const Contender contender_;
  const OnFailure on_failure_;
  launch::Child child_;
  Description description_;
  Role role_;
  std::string failure_;
};

}  // namespace weft::bench
