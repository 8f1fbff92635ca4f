// Rule 21: a NIC has few endpoints and keys, and gives their numbers out again.
#include "tests/sim/selftest/node.h"
#include "tests/support/catch.h"

namespace weft::sim::test {
namespace {

void check_limit(const char* profile, int error) {
  const Scenario scenario(profile, {{"ENDPOINTS", "2"}});
  Pair p;
  CHECK_THROWS_WITH(Node(), std::string("fi_enable: ") + fi_strerror(error));
  CHECK_NOTHROW(Node({.nic = 1}));
  p.b.close_endpoint();
  CHECK_NOTHROW(Node());
}

}  // namespace

TEST_CASE("rule 21: an EFA NIC's endpoints are limited, over all its domains", "[efa]") {
  check_limit("p5", FI_ENOMEM);
}

TEST_CASE("rule 21: a CXI NIC's endpoints are limited, over all its domains", "[cxi]") {
  check_limit("cxi", FI_ENOSPC);
}

TEST_CASE("rule 21: an old key opens the next region", "[efa]") {
  Scenario scenario("p5");
  Pair p;
  const Memory from = p.a.memory(8, 'x'), old = p.b.memory(8);
  const uint64_t key = old.key();
  const auto write = [&] {
    REQUIRE(fi_write(p.a.ep, from.start, 8, from.desc(), p.to_b, old.remote, key, p.a.context()) ==
            0);
    return p.a.outcome();
  };
  p.b.withdraw(old);
  CHECK(write() == FI_EINVAL);
  CHECK(p.b.share(old.start, 8).key() == key);
  CHECK(write() == 0);
  weft_sim_settle();
  CHECK(old.count('x') == 8);
  CHECK(scenario.breaches().empty());
}

TEST_CASE("rule 21: on EFA only a native write reaches a queue pair's next owner", "[efa]") {
  const auto [profile, qkey, lands] =
      GENERATE(std::tuple("p5", "ignored", true), std::tuple("p5", "checked", false),
               std::tuple("p4d", "ignored", false));
  Scenario scenario(profile, {{"QKEY", qkey}});
  Pair p;
  const Node::Name old_name = p.b.name();
  p.b.close_endpoint();
  Node heir({.peer = 2});
  CHECK(heir.name() != old_name);
  heir.meet(heir.name());  // the NIC, which the writer shares
  const Memory from = p.a.memory(8, 'x'), to = heir.memory(8);
  REQUIRE(heir.recv(to) == 0);

  REQUIRE(p.a.send(from, p.to_b) == 0);
  CHECK(p.a.outcome() == FI_ENOTCONN);
  REQUIRE(p.a.write(from, p.to_b, to, FI_REMOTE_CQ_DATA, 7) == 0);
  CHECK(p.a.outcome() == (lands ? 0 : FI_ENOTCONN));
  const auto arrival = heir.next();
  CHECK((arrival && arrival->data == 7) == lands);
  CHECK(to.count('x') == (lands ? 8 : 0));
  CHECK(scenario.breaches().empty());
}

TEST_CASE("rule 21: an EFA name starts with its GID and queue-pair number", "[efa]") {
  const Scenario scenario("p5");
  const auto common_bytes = [](const Node::Name& a, const Node::Name& b) {
    return std::ranges::mismatch(a, b).in1 - a.begin();
  };
  Pair p;
  const Node::Name old_name = p.b.name();
  p.b.close_endpoint();
  CHECK(common_bytes(old_name, Node({.nic = 1}).name()) < 16);
  CHECK(common_bytes(old_name, p.a.name()) == 16);
  CHECK(common_bytes(old_name, Node().name()) == 20);
}

TEST_CASE("rule 21: a write that two lives of a queue pair share still ends", "[efa]") {
  const Scenario scenario("p5", {{"QKEY", "ignored"}});
  Pair p;
  const Memory from = p.a.memory(4 << 20, 'x');
  std::vector<char> buffer(from.bytes);
  const Memory to = p.b.share(buffer.data(), buffer.size());
  REQUIRE(p.a.write(from, p.to_b, to) == 0);
  while (to.count('x') == 0) weft_sim_run(1);
  REQUIRE(buffer.back() == 0);
  p.b.close_endpoint();
  p.b.withdraw(to);
  Node heir({.peer = 2});
  heir.meet(heir.name());
  heir.share(buffer.data(), buffer.size());
  CHECK(p.a.outcome() == 0);
  CHECK(weft_sim_count(WEFT_SIM_MISDELIVERED) > 0);
}

TEST_CASE("rule 21: on CXI a new endpoint gets an old one's address, and its messages", "[cxi]") {
  Scenario scenario("cxi");
  Pair p;
  const Node::Name old_name = p.b.name();
  p.b.close_endpoint();
  Node heir({.peer = 2});
  CHECK(heir.name() == old_name);
  for (const size_t bytes : {8, 1 << 20}) {
    const Memory to = heir.memory(bytes);
    REQUIRE(heir.recv(to) == 0);
    REQUIRE(p.a.send(p.a.memory(bytes, 'x'), p.to_b) == 0);
    CHECK(heir.outcome() == 0);
    CHECK(p.a.outcome() == 0);
    CHECK(to.count('x') == bytes);
  }
  CHECK(scenario.breaches().empty());
}

TEST_CASE("rule 19: before 2.6 removing an address deletes its queue pair's newest", "[efa]") {
  const auto [release, wrong] = GENERATE(std::pair("2.5.1", true), std::pair("2.6", false));
  const bool newest_first = GENERATE(false, true);
  Scenario scenario("p5", {{"RELEASE", release}});
  Pair p;
  p.b.close_endpoint();
  const Node heir({.peer = 2});
  fi_addr_t to_heir = p.a.meet(heir.name());
  if (newest_first) must(fi_av_remove(p.a.av, &to_heir, 1, 0), "fi_av_remove");
  must(fi_av_remove(p.a.av, &p.to_b, 1, 0), "fi_av_remove");

  Node::Name name{};
  size_t bytes = name.size();
  CHECK((fi_av_lookup(p.a.av, to_heir, name.data(), &bytes) == 0) == (!wrong && !newest_first));
  CHECK(scenario.breaches().size() == (wrong && !newest_first ? 1 : 0));
}

}  // namespace weft::sim::test
