#include "tests/support/payload.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <random>

namespace weft::test {
namespace {

// A payload is a window on an endless repetition of random bytes, so filling and checking are
// memcpy and memcmp, which stay fast under sanitizers. The period is prime: data that is out of
// place by any power of two does not match.
constexpr size_t kPeriod = 262139;
using Bytes = std::vector<unsigned char>;

const Bytes& noise() {
  static const Bytes bytes = [] {
    std::minstd_rand random(kPeriod);  // NOLINT(cert-msc51-cpp): every process needs the same
    Bytes made(kPeriod);
    for (unsigned char& byte : made) byte = kBlank + 1 + random() % 255;
    return made;
  }();
  return bytes;
}

const Bytes& blanks() {
  static const Bytes bytes(kPeriod, kBlank);
  return bytes;
}

size_t start_of(uint64_t key) { return (key * 0x9e3779b97f4a7c15 >> 20) % kPeriod; }

void write(const Span& span, const Bytes& pattern, size_t start) {
  for (size_t done = 0; done < span.size; start = 0) {
    const size_t piece = std::min(span.size - done, kPeriod - start);
    span.buffer.write(span.offset + done, &pattern[start], piece);
    done += piece;
  }
}

size_t match(const Span& span, const Bytes& pattern, size_t start) {
  thread_local Bytes copy(kPeriod);
  for (size_t done = 0; done < span.size; start = 0) {
    const size_t piece = std::min(span.size - done, kPeriod - start);
    span.buffer.read(span.offset + done, copy.data(), piece);
    if (std::memcmp(copy.data(), &pattern[start], piece) != 0) {
      return done +
             (std::mismatch(&copy[0], copy.data() + piece, &pattern[start]).first - &copy[0]);
    }
    done += piece;
  }
  return span.size;
}

}  // namespace

void Span::write_payload(uint64_t key) const { write(*this, noise(), start_of(key)); }
void Span::write_blank() const { write(*this, blanks(), 0); }
size_t Span::match_payload(uint64_t key) const { return match(*this, noise(), start_of(key)); }
size_t Span::match_blank() const { return match(*this, blanks(), 0); }

bool carries(const Link& link, const Registration& source, const Registration& target) {
  static std::atomic<uint64_t> keys;
  const uint64_t key = ++keys;
  span(source).write_payload(key);
  span(target).write_blank();
  Operation send(link.send, source);
  Operation receive(link.receive, target);
  complete(send, receive);
  if (target.buffer().memory() == Memory::cuda) {
    flush(link.receive, target.data(), target.size(), target.handle());
  }
  return static_cast<size_t>(receive.reported_size()) == source.size() &&
         span(target).holds_payload(key);
}

}  // namespace weft::test
