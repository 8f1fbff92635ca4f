#include "weft/base/list.h"

#include <optional>

#include "tests/unit/seeded.h"

namespace weft {
namespace {

struct Other;
struct Item : Listed<>, Listed<Other> {
  void unlist() { Listed<>::unlist(); }
  bool is_listed() const { return Listed<>::is_listed(); }
};
using Items = std::vector<Item*>;

template <class Tag>
Items items_of(const List<Item, Tag>& list) {
  Items items;
  list.for_each([&](Item& item) { items.push_back(&item); });
  return items;
}

TEST_CASE_METHOD(Seeded, "A list agrees with a vector, while items come, go and are destroyed") {
  CAPTURE(seed_);
  std::array<std::optional<Item>, 8> items;
  List<Item> list;
  Items model;
  for (int round = 0; round < 10'000; ++round) {
    auto& place = items[below(items.size())];
    Item& item = place ? *place : place.emplace();
    const bool is_listed = std::ranges::count(model, &item) != 0;
    EXPECT(item.is_listed() == is_listed);
    const uint64_t action = below(6);
    if (action < 3) {
      list.push(item);
      if (!is_listed) model.push_back(&item);
    } else if (action == 3) {
      EXPECT(list.pop() == (model.empty() ? nullptr : model.front()));
      if (!model.empty()) model.erase(model.begin());
    } else {
      std::erase(model, &item);
      action == 4 ? item.unlist() : place.reset();
    }
    EXPECT(items_of(list) == model && list.empty() == model.empty());
    EXPECT(model.empty() || &list.front() == model.front());
  }
}

TEST_CASE("An item is in one list for each tag, until that list is destroyed") {
  Item item;
  List<Item> second;
  List<Item, Other> other;
  {
    List<Item> first;
    first.push(item);
    second.push(item);
    other.push(item);
    CHECK(items_of(first) == Items{&item});
    CHECK(second.empty());
  }
  CHECK_FALSE(item.is_listed());
  CHECK(items_of(other) == Items{&item});
}

TEST_CASE("A list can change while it is visited") {
  Item a, b, c;
  List<Item> list;
  Items visited;
  for (Item* item : {&a, &b, &c}) list.push(*item);

  SECTION("by for_each") {
    list.for_each([&](Item& item) {
      visited.push_back(&item);
      if (&item != &b) item.unlist();
    });
    CHECK(visited == Items{&a, &b, &c});
    CHECK(items_of(list) == Items{&b});
  }
  SECTION("by drain") {
    list.drain([&](Item& item) {
      visited.push_back(&item);
      b.unlist();
      list.push(item);
    });
    CHECK(visited == Items{&a, &c});
    CHECK(items_of(list) == Items{&a, &c});
  }
}

}  // namespace
}  // namespace weft
