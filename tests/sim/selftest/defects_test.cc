// What the real providers get wrong, each beside a release or a way of calling that is spared.
#include "tests/sim/selftest/node.h"
#include "tests/support/catch.h"

namespace weft::sim::test {
namespace {

using Rules = std::vector<int>;

const Rules kDefect{WEFT_SIM_RULE_DEFECT};

}  // namespace

TEST_CASE("the release decides the provider's version and fabrics", "[efa]") {
  const auto check = [](const char* release, uint32_t version, const std::string& fabric) {
    const Scenario scenario("p5", {{"RELEASE", release}});
    const Node node;
    CHECK(node.info->fabric_attr->prov_version == version);
    CHECK(node.info->fabric_attr->name == fabric);
  };
  check("1.22", FI_VERSION(122, 0), "efa");
  check("2.3.1", FI_VERSION(203, 10), "efa-direct");
  check(nullptr, FI_VERSION(206, 0), "efa-direct");
}

TEST_CASE("rule 19: an error of no operation needs an event queue", "[efa]") {
  Scenario scenario("p4d");
  const Node bound({.events = true}), unbound({.peer = 1});
  uint32_t event = 0;
  fi_eq_err_entry entry{};
  CHECK(fi_eq_read(bound.eq, &event, &entry, sizeof entry, 0) == -FI_EAGAIN);
  REQUIRE(weft_sim_raise_error(0, 0, FI_EIO) == 1);
  CHECK(fi_eq_read(bound.eq, &event, &entry, sizeof entry, 0) == -FI_EAVAIL);
  CHECK(fi_eq_readerr(bound.eq, &entry, 0) == sizeof entry);
  CHECK(entry.err == FI_EIO);
  CHECK(fi_eq_readerr(bound.eq, &entry, 0) == -FI_EAGAIN);
  CHECK(scenario.breaches().empty());

  REQUIRE(weft_sim_raise_error(WEFT_SIM_ALL, 1, FI_EIO) == 1);
  CHECK(scenario.breaches() == kDefect);
  CHECK(fi_close(&bound.eq->fid) == -FI_EBUSY);
  CHECK(scenario.breaches() == Rules{14});
}

}  // namespace weft::sim::test
