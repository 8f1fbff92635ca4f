#include "weft/engine/messages.h"

#include <algorithm>

namespace weft::wire {
namespace {

bool in_range(const News& news) {
  return news.rail < kMaxRails && news.data.well_formed() && news.express.well_formed();
}

bool in_range(const Hello& hello) {
  return hello.rails <= kMaxRails && hello.spares < hello.rails &&
         std::ranges::all_of(hello.control, &fabric::Address::well_formed) &&
         std::ranges::all_of(hello.news, [](const News& news) { return in_range(news); });
}

bool in_range(const Probe& probe) {
  return probe.subject.rail <= Subject::kNoRail && probe.reply_to.well_formed();
}

}  // namespace

bool has_valid_body(const Message& message) {
  switch (message.kind) {
    case Kind::hello: return message.is<Hello>() && in_range(message.as<Hello>());
    case Kind::gone: return message.is<Gone>();
    case Kind::news: return message.is<News>() && in_range(message.as<News>());
    case Kind::fence: return message.is<Fence>() && message.as<Fence>().rail < kMaxRails;
    case Kind::connect: return message.is<Connect>();
    case Kind::accept: return message.is<Accept>();
    case Kind::reject: return message.is<Reject>();
    case Kind::bye: return message.is<Bye>();
    case Kind::probe: return message.is<Probe>() && in_range(message.as<Probe>());
  }
  return false;
}

}  // namespace weft::wire
