#include "cli/launch/environment.h"

#include <dlfcn.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdint>
#include <cstdlib>

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/text.h"

namespace weft::launch {
namespace {

int number_in(const char* name) {
  const std::string text = environment::get(name);
  int value = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < 0) {
    throw Error(Status::invalid_usage,
                format("%s is \"%s\", but the launcher should have set it to a whole number", name,
                       text.c_str()));
  }
  return value;
}

struct Convention {
  Launcher launcher;
  const char* sign;  // set only if this launcher started the process
  const char* rank;
  const char* size;
  const char* local_size;
  const char* job;
  const char* step;  // these two tell one launch from another
};

// Launchers nest, and the innermost counts: torchrun or mpirun under srun, or mpirun in a pod that
// was given torchrun's variables. A Slurm batch script has a rank but no step, so it is no launch.
constexpr Convention kConventions[] = {
    {Launcher::torchrun, "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE",
     "MASTER_ADDR", "MASTER_PORT"},
    {Launcher::open_mpi, "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"},
    {Launcher::pmi, "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "SLURM_JOB_ID",
     "PMI_SIZE"},
    {Launcher::slurm, "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
     "SLURM_STEP_TASKS_PER_NODE", "SLURM_JOB_ID", "SLURM_STEP_ID"},
    {Launcher::pmi, "PMI_SIZE", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "PMI_JOBID", "PMI_SIZE"},
    {Launcher::torchrun, "WORLD_SIZE", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR",
     "MASTER_PORT"},
};

// Open MPI keeps the hosts in its PMIx server. These few layouts are fixed by the PMIx standard.
std::optional<std::string> ask_pmix() {
  struct Process {
    char job[256];
    uint32_t rank;
  };
  struct Value {
    uint16_t type;
    char* text;
  };
  constexpr uint16_t kString = 3;

  void* library = nullptr;
  for (const char* path : {"libpmix.so.2", "/opt/amazon/pmix/lib/libpmix.so.2",
                           "/opt/amazon/pmix/lib64/libpmix.so.2"}) {
    if (!library) library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
  }
  if (!library) return std::nullopt;
  const auto init = reinterpret_cast<int (*)(Process*, void*, size_t)>(dlsym(library, "PMIx_Init"));
  const auto get = reinterpret_cast<int (*)(const Process*, const char*, void*, size_t, Value**)>(
      dlsym(library, "PMIx_Get"));
  const auto finalize = reinterpret_cast<int (*)(void*, size_t)>(dlsym(library, "PMIx_Finalize"));

  Process process{};
  if (!init || !get || !finalize || init(&process, nullptr, 0) != 0) return std::nullopt;
  process.rank = 0;
  Value* value = nullptr;
  std::optional<std::string> host;
  if (get(&process, "pmix.hname", nullptr, 0, &value) == 0 && value && value->type == kString) {
    host = value->text;
    free(value->text);
  }
  free(value);
  finalize(nullptr, 0);
  return host;
}

// One exchange of PMI 1's line protocol. Returns the value of `field` in the answer.
std::string ask_pmi(int fd, const std::string& request, const std::string& field,
                    double timeout_s) {
  const std::string line = "cmd=" + request + "\n";
  bool alive = write(fd, line.data(), line.size()) == static_cast<ssize_t>(line.size());
  std::string answer;
  for (char next = 0; alive && next != '\n'; answer += next) {
    pollfd readable{fd, POLLIN, 0};
    alive = poll(&readable, 1, static_cast<int>(timeout_s * 1000)) > 0 && read(fd, &next, 1) == 1;
  }
  if (!alive) {
    throw Error(Status::remote_error,
                format("the launcher did not answer PMI's \"%s\" within %g s; with --rendezvous "
                       "HOST it is not asked, and a missing rank is named",
                       request.c_str(), timeout_s));
  }
  for (const std::string& item : split(answer, ' ')) {
    if (item.starts_with(field + "=")) return item.substr(field.size() + 1);
  }
  return {};
}

std::string share_through_pmi(int rank, double timeout_s) {
  const int fd = number_in("PMI_FD");
  ask_pmi(fd, "init pmi_version=1 pmi_subversion=1", "rc", timeout_s);
  const std::string key =
      "kvsname=" + ask_pmi(fd, "get_my_kvsname", "kvsname", timeout_s) + " key=weft-root";
  if (rank == 0) ask_pmi(fd, "put " + key + " value=" + this_host(), "rc", timeout_s);
  ask_pmi(fd, "barrier_in", "rc", timeout_s);
  std::string host = ask_pmi(fd, "get " + key, "value", timeout_s);
  ask_pmi(fd, "finalize", "rc", timeout_s);
  return host;
}

// The first name in a Slurm list such as "gpu-[07-09,12],login".
std::string first_slurm_host(const std::string& list) {
  std::string host;
  bool in_range = false;
  bool skipping = false;
  for (const char letter : list) {
    if (letter == '[' || letter == ']') {
      in_range = letter == '[';
      skipping = false;
    } else if (in_range && (letter == ',' || letter == '-')) {
      skipping = true;
    } else if (letter == ',') {
      break;
    } else if (!skipping) {
      host += letter;
    }
  }
  return host;
}

}  // namespace

std::optional<Placement> find_placement() {
  for (const Convention& known : kConventions) {
    if (environment::get(known.sign).empty()) continue;
    const Placement found{known.launcher, number_in(known.rank), number_in(known.size),
                          environment::get(known.local_size) == environment::get(known.size),
                          environment::get(known.job) + "/" + environment::get(known.step)};
    if (found.rank >= found.size) {
      throw Error(Status::invalid_usage, format("%s is %d, which is not below %s, %d", known.rank,
                                                found.rank, known.size, found.size));
    }
    return found;
  }
  return std::nullopt;
}

std::optional<std::string> find_root_host(const Placement& placement, double timeout_s) {
  if (placement.one_host) return "127.0.0.1";
  std::string host;
  switch (placement.launcher) {
    case Launcher::torchrun: break;
    case Launcher::slurm: host = first_slurm_host(environment::get("SLURM_STEP_NODELIST")); break;
    case Launcher::open_mpi: host = ask_pmix().value_or(""); break;
    case Launcher::pmi:
      if (!environment::get("PMI_FD").empty()) host = share_through_pmi(placement.rank, timeout_s);
      break;
  }
  if (host.empty()) host = environment::get("MASTER_ADDR");
  return host.empty() ? std::nullopt : std::optional(host);
}

int default_port(const Placement& placement) {
  constexpr int kFirstPort = 21000;
  constexpr uint32_t kPorts = 4000;
  uint32_t hash = 0;
  for (const char letter : placement.job) hash = hash * 31 + static_cast<unsigned char>(letter);
  const int port = kFirstPort + static_cast<int>(hash % kPorts);
  return std::to_string(port) == environment::get("MASTER_PORT") ? port + 1 : port;
}

std::string this_host() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace weft::launch
