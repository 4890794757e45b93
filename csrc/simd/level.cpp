#include "simd/level.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <stdexcept>
#include <string>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

namespace edgebayes::simd {
namespace {

std::atomic<Level>& active() {
  static std::atomic<Level> level = [] {
    const char* cap = std::getenv("EDGEBAYES_SIMD");
    return cap && *cap ? std::min(parse_level(cap), supported_level()) : supported_level();
  }();
  return level;
}

}  // namespace

Level supported_level() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2")) {
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                        __builtin_cpu_supports("avx512vnni");
    return avx512 ? Level::kAvx512 : Level::kAvx2;
  }
#endif
  return Level::kBaseline;
}

Level active_level() { return active(); }

void cap_level(Level cap) { active() = std::min(cap, supported_level()); }

const char* level_name(Level level) {
  constexpr const char* kNames[] = {"baseline", "avx2", "avx512"};
  return kNames[static_cast<int>(level)];
}

Level parse_level(const char* name) {
  std::string lower(name);
  for (char& letter : lower) letter = std::tolower(static_cast<unsigned char>(letter));
  for (Level level : {Level::kBaseline, Level::kAvx2, Level::kAvx512}) {
    if (lower == level_name(level)) return level;
  }
  throw std::invalid_argument(
      "the SIMD level (EDGEBAYES_SIMD) must be baseline, avx2 or avx512, got '" + lower + "'");
}

#ifdef __x86_64__
FlushSubnormals::FlushSubnormals() : saved_(_mm_getcsr()) {
  _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
}
FlushSubnormals::~FlushSubnormals() { _mm_setcsr(saved_); }
#else
FlushSubnormals::FlushSubnormals() : saved_(0) {}
FlushSubnormals::~FlushSubnormals() {}
#endif

}  // namespace edgebayes::simd
