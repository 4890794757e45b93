#pragma once

#include <cstdint>

namespace edgebayes::head {

// Output number `index` of the SplitMix64 generator that starts from `key`.
static constexpr uint64_t mix(uint64_t key, uint64_t index) {
  uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

static constexpr uint64_t stream_key(uint64_t seed, uint64_t stream) {
  return mix(mix(seed, 0), stream);
}

}  // namespace edgebayes::head
