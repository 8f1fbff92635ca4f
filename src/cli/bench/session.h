// One contender on every rank. Each rank watches its own server process, so a crash or a stall in
// the plugin becomes an error that says what it was waiting for.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/bench/server.h"

namespace weft::bench {

struct Description {
  struct Device {
    std::string name;
    int pointer_support;
    std::vector<std::string> rails;  // empty if the plugin does not say
  };
  std::string plugin;
  std::string name;
  int abi = 0;
  std::vector<Device> devices;
};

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
  class Process {
   public:
    Process(launch::Group& group, const Plan& plan, const Contender& contender);
    Process(const Process&) = delete;
    Process& operator=(const Process&) = delete;
    ~Process();

    std::vector<std::string> call(const Order& order, std::vector<std::string> items);

   private:
    struct Unmap {
      void operator()(Pulses* pulses) const;
    };
    std::string await_answer(Order::Step step);
    std::string describe_stall(Order::Step step) const;
    void await_end(bool expected);

    launch::Group& group_;
    const Plan& plan_;
    std::unique_ptr<Pulses, Unmap> pulses_;
    launch::Channel channel_;
    pid_t pid_ = -1;
  };

  std::vector<std::string> call(const Order& order, std::vector<std::string> items = {});
  std::vector<std::string> connect(uint64_t links_per_peer);

  launch::Group& group_;
  const Plan& plan_;
  const Contender contender_;
  const OnFailure on_failure_;
  Process process_;
  Description description_;
  Role role_;
  std::string failure_;
};

}  // namespace weft::bench
