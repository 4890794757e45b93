// Vectors as wide as the registers of the level being compiled, on the compiler's vector
// extensions. Only sources given to `edgebayes_add_kernels` include this.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#ifdef __x86_64__
// GCC 12 warns about the deliberately undefined operands inside its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

#if defined(__AVX512F__)
#define EDGEBAYES_VECTOR_BYTES 64
#define EDGEBAYES_X86(operation) _mm512_##operation
#elif defined(__AVX2__)
#define EDGEBAYES_VECTOR_BYTES 32
#define EDGEBAYES_X86(operation) _mm256_##operation
#elif defined(__x86_64__)
#define EDGEBAYES_VECTOR_BYTES 16
#define EDGEBAYES_X86(operation) _mm_##operation
#else
#define EDGEBAYES_VECTOR_BYTES 16
#endif

namespace edgebayes::simd::EDGEBAYES_LEVEL {

constexpr int kVectorBytes = EDGEBAYES_VECTOR_BYTES;
constexpr int kLanes = kVectorBytes / sizeof(float);

using Floats = float __attribute__((vector_size(kVectorBytes)));
using Doubles = double __attribute__((vector_size(kVectorBytes)));
using Ints = int32_t __attribute__((vector_size(kVectorBytes)));
using Bits = uint32_t __attribute__((vector_size(kVectorBytes)));

template <class Vector = Floats>
inline Vector load(const void* source) {
  Vector vector;
  __builtin_memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class Vector>
inline void store(void* target, const Vector& vector) {
  __builtin_memcpy(target, &vector, sizeof vector);
}

inline Floats splat(float value) { return value - Floats{}; }
inline Bits splat(uint32_t value) { return value - Bits{}; }

inline Bits lane_indices() {
  constexpr uint32_t kIndices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Bits>(kIndices);
}

inline Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
inline Floats abs(Floats values) { return Floats(Bits(values) & 0x7fffffffu); }

// `min` and `max` return their second argument if either is NaN.
#ifdef __x86_64__
inline Floats min(Floats a, Floats b) { return EDGEBAYES_X86(min_ps)(a, b); }
inline Floats max(Floats a, Floats b) { return EDGEBAYES_X86(max_ps)(a, b); }
inline Floats sqrt(Floats values) { return EDGEBAYES_X86(sqrt_ps)(values); }
#else
inline Floats min(Floats a, Floats b) { return a < b ? a : b; }
inline Floats max(Floats a, Floats b) { return a > b ? a : b; }
inline Floats sqrt(Floats values) {
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = __builtin_sqrtf(values[lane]);
  return values;
}
#endif

// To a relative 1e-4 or better. With AVX-512 it takes half the time of `sqrt`.
inline Floats rough_sqrt(Floats values) {
#ifdef __AVX512F__
  return values * _mm512_rsqrt14_ps(max(splat(1e-37f), values));
#else
  return sqrt(values);
#endif
}

// One bit for each lane that is not zero.
inline uint32_t nonzero_lanes(Floats values) {
#if defined(__AVX512F__)
  // GCC 12 may spill such a mask as 16 bits and read it back as more, unless it has to pass
  // through an ordinary register.
  uint32_t lanes = _mm512_cmp_ps_mask(values, Floats{}, _CMP_NEQ_UQ);
  asm("" : "+r"(lanes));
  return lanes;
#elif defined(__x86_64__)
  return EDGEBAYES_X86(movemask_ps)(Floats(values != 0));
#else
  const Bits bits = Bits(values != 0) & Bits{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}

// Four floats, over and over.
inline Floats repeat_four(const float* source) {
#if defined(__AVX512F__)
  return _mm512_broadcast_f32x4(load<__m128>(source));
#elif defined(__AVX2__)
  return _mm256_broadcast_ps(reinterpret_cast<const __m128*>(source));
#else
  return load(source);
#endif
}

// Two floats, over and over.
template <class Vector = Floats>
inline Vector repeat_two(const void* source) {
  typedef uint64_t Pairs __attribute__((vector_size(sizeof(Vector))));
  return Vector(load<uint64_t>(source) - Pairs{});
}

// Keeps the compiler from loading a vector afresh in each instruction that uses it.
inline Floats in_register(Floats values) {
#ifdef __x86_64__
  asm("" : "+v"(values));
#endif
  return values;
}

template <int kHalf, size_t... kLane>
inline Floats zip(Floats a, Floats b, std::index_sequence<kLane...>) {
  return __builtin_shufflevector(a, b, (kHalf * kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...);
}

// The lower (0) or upper (1) halves of `a` and `b`, lane by lane in turn.
template <int kHalf>
inline Floats zip(Floats a, Floats b) {
  return zip<kHalf>(a, b, std::make_index_sequence<kLanes>{});
}

template <int kParity, size_t... kLane>
inline Floats unzip(Floats a, Floats b, std::index_sequence<kLane...>) {
  return __builtin_shufflevector(a, b, (2 * kLane + kParity)...);
}

// The even (0) or odd (1) lanes: those of `a`, then those of `b`.
template <int kParity>
inline Floats unzip(Floats a, Floats b) {
  return unzip<kParity>(a, b, std::make_index_sequence<kLanes>{});
}

// The sums of lanes 2p and 2p + 1: those of `a`, then those of `b`.
inline Floats add_neighbours(Floats a, Floats b) { return unzip<0>(a, b) + unzip<1>(a, b); }

template <int kDistance, size_t... kLane>
inline Floats swap_lanes(Floats values, std::index_sequence<kLane...>) {
  return __builtin_shufflevector(values, values, (kLane ^ kDistance)...);
}

// Combines all lanes pairwise, leaving the result in every lane.
template <int kDistance = kLanes / 2, class Combine>
inline Floats fold(Floats values, Combine combine) {
  values = combine(values, swap_lanes<kDistance>(values, std::make_index_sequence<kLanes>{}));
  if constexpr (kDistance > 1) return fold<kDistance / 2>(values, combine);
  return values;
}

inline float sum_of(Floats values) {
  return fold(values, [](Floats a, Floats b) { return a + b; })[0];
}

inline float max_of(Floats values) {
  return fold(values, [](Floats a, Floats b) { return max(a, b); })[0];
}

}  // namespace edgebayes::simd::EDGEBAYES_LEVEL
