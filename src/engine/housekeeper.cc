#include "weft/engine/housekeeper.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

#include "weft/engine/setups.h"
#include "weft/engine/worker.h"

namespace weft::engine::housekeeper {
namespace {

constexpr useconds_t kPeriodUs = 100'000;

// Never destroyed: the thread outlives static destructors.
struct State {
  const pid_t process = getpid();
  std::mutex round;  // held while the thread is awake, and taken before the next
  std::mutex mutex;
  std::vector<Worker*> workers;
  bool running = false;
  bool exiting = false;
};

// A forked child inherits the state but not the thread, and must leave its parent's workers alone.
State& state() {
  static std::atomic<State*> current{new State};
  State* known = current.load();
  if (known->process == getpid()) return *known;
  auto fresh = std::make_unique<State>();
  return current.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
}

void* run(void* argument) {
  State& shared = *static_cast<State*>(argument);
  pthread_setname_np(pthread_self(), "weft-keeper");
  for (;;) {
    usleep(kPeriodUs);
    const std::lock_guard awake(shared.round);
    if (shared.exiting) return nullptr;
    setups::close_abandoned();
    const std::lock_guard lock(shared.mutex);
    for (Worker* worker : shared.workers) worker->visit();
  }
}

// Runs before libfabric's destructor unloads the providers.
void stop() {
  State& shared = state();
  const std::lock_guard lock(shared.round);
  shared.exiting = true;
}

void start(State& shared) {
  sigset_t all, previous;  // the application's signals are for its own threads
  sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread{};
  const int error = pthread_create(&thread, nullptr, run, &shared);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (error)
    throw Error(Status::system_error, std::string("cannot start the housekeeping thread: ") +
                                          std::strerror(error) +
                                          ". Raise the limit on processes (ulimit -u).");
  pthread_detach(thread);
  std::atexit(stop);
  shared.running = true;
}

}  // namespace

void add(Worker& worker) {
  State& shared = state();
  const std::lock_guard lock(shared.mutex);
  if (!shared.running) start(shared);
  shared.workers.push_back(&worker);
}

void remove(Worker& worker) {
  State& shared = state();
  const std::lock_guard lock(shared.mutex);
  std::erase(shared.workers, &worker);
}

}  // namespace weft::engine::housekeeper
