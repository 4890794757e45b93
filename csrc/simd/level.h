// Chooses, at run time, among kernels that were compiled once per instruction set.
#pragma once

namespace edgebayes::simd {

enum class Level { kBaseline, kAvx2, kAvx512 };

// The best level that this processor runs.
Level supported_level();

// The level in use: the supported one, unless EDGEBAYES_SIMD or `cap_level` lowers it.
Level active_level();
void cap_level(Level cap);

const char* level_name(Level level);
// Throws std::invalid_argument for an unknown name.
Level parse_level(const char* name);

// Treats subnormal floats as zero on this thread while it lives: x86 is very slow on them.
class FlushSubnormals {
 public:
  FlushSubnormals();
  ~FlushSubnormals();
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

 private:
  [[maybe_unused]] unsigned saved_;
};

}  // namespace edgebayes::simd

// Repeats a declaration in the namespace of each level.
#define EDGEBAYES_DECLARE_PER_LEVEL(declaration) \
  namespace baseline {                           \
  declaration;                                   \
  }                                              \
  namespace avx2 {                               \
  declaration;                                   \
  }                                              \
  namespace avx512 {                             \
  declaration;                                   \
  }

// The active level's copy of something so declared.
#ifdef __x86_64__
#define EDGEBAYES_DISPATCH(name)                                                         \
  (::edgebayes::simd::active_level() == ::edgebayes::simd::Level::kAvx512 ? avx512::name \
   : ::edgebayes::simd::active_level() == ::edgebayes::simd::Level::kAvx2 ? avx2::name   \
                                                                          : baseline::name)
#else
#define EDGEBAYES_DISPATCH(name) (baseline::name)
#endif
