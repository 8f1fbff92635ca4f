// What ranks must agree on, and when NCCL gets the defaults that go into it.
#include "weft/platform/terms.h"

#include <cstring>
#include <random>

#include "tests/platform/harness.h"
#include "tests/support/catch.h"
#include "weft/platform/defaults.h"
#include "weft/platform/nccl_environment.h"

namespace weft::platform::testing {
namespace {

using environment::get;
using Variables = std::vector<environment::Variable>;

Terms terms_under(const Variables& variables) {
  const Sandbox sandbox(variables);
  return effective_terms({});
}

std::string conflict_of(const char* name, const char* ours, const char* theirs) {
  return conflict(terms_under({{name, ours}}), terms_under({{name, theirs}}));
}

void load(const std::string& name) {
  preset_nccl_defaults(early_nccl_defaults(fixture(name), get("FI_PROVIDER")));
}

Terms init(const std::string& name, bool ordered = true) {
  const Machine machine = fixture(name);
  FabricSummary fabric = healthy_fabric(machine);
  fabric.ordered_placement = ordered;
  return effective_terms(plan_devices(read_settings(), machine, fabric).at(0));
}

TEST_CASE("spellings that NCCL reads alike do not conflict") {
  const std::vector<std::array<const char*, 3>> cases = {
      {"NCCL_BUFFSIZE", "", "4194304"},
      {"NCCL_BUFFSIZE", "-2", "0x400000"},
      {"NCCL_BUFFSIZE", "020000000", " +4194304 bytes"},
      {"NCCL_BUFFSIZE", "", "99999999999999999999"},
      {"NCCL_BUFFSIZE", "8M", "8"},
      {"NCCL_LL_BUFFSIZE", "", "524288"},
      {"NCCL_LL128_BUFFSIZE", "", "4915200"},
      {"NCCL_P2P_NET_CHUNKSIZE", "", "131072"},
      {"NCCL_P2P_NET_CHUNKSIZE", "524288", "4194304"},  // both are an eighth of the buffer
      {"NCCL_CHUNK_SIZE", "", "0"},
      {"NCCL_NVLS_CHUNKSIZE", "", "131072"},
      {"NCCL_NVLSTREE_MAX_CHUNKSIZE", "", "-2"},
      {"NCCL_NVLSTREE_MAX_CHUNKSIZE", "131072", "524288"},
      {"NCCL_PROTO", "simple", "^ll128,LL"},
      {"NCCL_PROTO", "LL,Simple", "SIMPLE,,ll,"},
      {"NCCL_PROTO", "LL", "LL, Simple"},
      {"NCCL_PROTO", "simple", "simple;allreduce:Simple"},
      {"NCCL_PROTO", "reduce:LL;allgather:simple", "AllGather:Simple;Reduce:LL128;Reduce:ll"},
  };
  for (const auto& [name, ours, theirs] : cases) {
    CAPTURE(name, ours, theirs);
    CHECK(conflict_of(name, ours, theirs).empty());
  }
}

TEST_CASE("a conflict names each variable and both values") {
  for (const char* name : {"NCCL_BUFFSIZE", "NCCL_LL_BUFFSIZE", "NCCL_LL128_BUFFSIZE",
                           "NCCL_P2P_NET_CHUNKSIZE", "NCCL_CHUNK_SIZE", "NCCL_NVLS_CHUNKSIZE",
                           "NCCL_NVLSTREE_MAX_CHUNKSIZE", "NCCL_ALLOC_P2P_NET_LL_BUFFERS"}) {
    CHECK(conflict_of(name, "0x8000", "65536") ==
          name + std::string(" is 32768 here and 65536 on the peer"));
  }
  CHECK(conflict_of("NCCL_PROTO", "^LL128", "") ==
        "NCCL_PROTO is LL,Simple here and unset on the peer");
  CHECK(conflict_of("NCCL_PROTO", "", "LL,LL128,Simple") ==
        "NCCL_PROTO is unset here and LL,LL128,Simple on the peer");
  CHECK_THAT(conflict_of("NCCL_PROTO", "simple", "simple;allreduce:LL"),
             ContainsSubstring("ReduceScatter:Simple;AllReduce:LL on the peer"));

  const Sandbox sandbox;
  const Terms plain = effective_terms({});
  CHECK(conflict(init("p5"), plain) ==
        "NCCL_BUFFSIZE is 8388608 here and 4194304 on the peer, "
        "NCCL_P2P_NET_CHUNKSIZE is 524288 here and 131072 on the peer, "
        "NCCL_NVLS_CHUNKSIZE is 524288 here and 131072 on the peer, "
        "NCCL_NVLSTREE_MAX_CHUNKSIZE is 524288 here and unset on the peer");
}

TEST_CASE("latency differs without a conflict") {
  const Sandbox sandbox;
  const Terms p5 = init("p5");
  const Terms p5en = init("p5en");
  CHECK(conflict(p5, p5en).empty());
  CHECK(latency_difference(p5, p5).empty());
  CHECK_THAT(latency_difference(p5, p5en),
             ContainsSubstring("OFI_NCCL_NET_LATENCY) is 75 us here and 35 us on the peer"));
}

TEST_CASE("any bytes from a peer give a short line of text") {
  CAPTURE(Catch::rngSeed());
  std::mt19937 random(Catch::rngSeed());
  const Terms ours = terms_under({});
  for (int round = 0; round < 1000; ++round) {
    std::array<uint32_t, sizeof(Terms) / 4> words{};
    for (uint32_t& word : words)
      word = std::array<uint32_t, 4>{0, ~0U, 1U << 31, uint32_t(random())}[random() % 4];
    Terms theirs;
    std::memcpy(static_cast<void*>(&theirs), words.data(), sizeof theirs);
    const std::string text = conflict(ours, theirs) + latency_difference(ours, theirs);
    REQUIRE((!text.empty() && text.size() < 1000));
    REQUIRE(std::all_of(text.begin(), text.end(), [](char c) { return c >= ' ' && c <= '~'; }));
  }
}

TEST_CASE("NCCL's sizes are in place from loading on, unless init fails") {
  const Sandbox sandbox({{"NCCL_P2P_NET_CHUNKSIZE", "4096"}});
  load("p5");
  CHECK(get("NCCL_BUFFSIZE") == "8388608");
  report_no_fabric({}, fixture("p5"), "nothing matched");
  CHECK(get("NCCL_BUFFSIZE").empty());
  CHECK(get("NCCL_P2P_NET_CHUNKSIZE") == "4096");

  load("p5");
  const Terms at_loading = effective_terms({});
  CHECK(conflict(at_loading, init("p5")).empty());
  CHECK_THAT(sandbox.infos, ContainsSubstring("Setting NCCL_BUFFSIZE environment variable to 8"));

  for (const char* filter : {"tcp", "^efa"})
    CHECK(early_nccl_defaults(fixture("p5"), filter).empty());
  CHECK(early_nccl_defaults(fixture("p5-no-efa"), "").empty());
  CHECK(early_nccl_defaults(fixture("slingshot"), "^shm").at(0).name == "NCCL_CROSS_NIC");
}

TEST_CASE("after NCCL_NET=Socket, a communicator on Weft has safe protocols and NCCL's own sizes") {
  const bool init_ran_for_sockets = GENERATE(true, false);
  const Terms expected = terms_under({{"NCCL_PROTO", "simple"}});
  const Sandbox sandbox({{"NCCL_NET", "Socket"}});
  load("p4d");
  Terms terms;
  if (init_ran_for_sockets) terms = init("p4d", false);
  resume_nccl_defaults();
  for (const char* name : {"NCCL_BUFFSIZE", "NCCL_PROTO", "NCCL_TOPO_FILE"})
    CHECK(get(name).empty());

  environment::unset("NCCL_NET");
  if (!init_ran_for_sockets) terms = init("p4d", false);
  resume_nccl_defaults();
  CHECK(conflict(terms, expected).empty());
  CHECK(get("NCCL_BUFFSIZE").empty());
  CHECK(get("NCCL_PROTO") == "simple");
  CHECK_FALSE(get("NCCL_TOPO_FILE").empty());
  preset_nccl_defaults({});  // as the other tests expect it
}

}  // namespace
}  // namespace weft::platform::testing
