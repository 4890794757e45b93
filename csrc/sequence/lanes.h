// What the kernels need beyond simd/: the same operations on doubles, and memory of their own.
#pragma once

#include <cstddef>

#include "simd/math.h"

namespace edgebayes::sequence::EDGEBAYES_LEVEL {

using namespace simd::EDGEBAYES_LEVEL;
using simd::EDGEBAYES_LEVEL::exp;
using simd::EDGEBAYES_LEVEL::log;
using Longs = int64_t __attribute__((vector_size(kVectorBytes)));

template <class Real>
inline constexpr size_t kWidth = kVectorBytes / sizeof(Real);

inline Floats vector_at(const float* source) { return load<Floats>(source); }
inline Doubles vector_at(const double* source) { return load<Doubles>(source); }

constexpr double kDoubleLog2 = 0.6931471805599453;
// Adding this leaves a small double's nearest integer in the low bits of the sum.
constexpr Doubles kDoubleShift = Doubles{} + 0x1.8p52;

// For x <= 0. Results below the smallest normal number are 0.
inline Doubles exp(Doubles x) {
  constexpr Doubles kLowest = Doubles{} - 1023 * kDoubleLog2;
  x = x > kLowest ? x : kLowest;
  const Doubles shifted = x * (1 / kDoubleLog2) + kDoubleShift;
  const Doubles rest = x - (shifted - kDoubleShift) * kDoubleLog2;
  Doubles series{};
#pragma GCC unroll 13
  for (int term = 13; term > 0; --term) series = series * (rest * (1.0 / term)) + 1;
  return series * Doubles((Longs(shifted) - Longs(kDoubleShift) + 1023) << 52);
}

// For positive normal x.
inline Doubles log(Doubles x) {
  const Longs exponent = (Longs(x) - Longs(Doubles{} + 0.7071067811865476)) >> 52;
  const Doubles mantissa = Doubles(Longs(x) - (exponent << 52));
  const Doubles ratio = (mantissa - 1) / (mantissa + 1);
  Doubles series{};
#pragma GCC unroll 10
  for (int power = 19; power > 0; power -= 2) series = series * (ratio * ratio) + 2.0 / power;
  return (Doubles(exponent + Longs(kDoubleShift)) - kDoubleShift) * kDoubleLog2 + series * ratio;
}

// These stand in for the standard library, which code built per level must not instantiate.

// Zeroed memory, with room for vectors to read and write a little past its end.
template <class T>
class Buffer {
 public:
  explicit Buffer(size_t size) : data_(new T[size + 2 * kVectorBytes / sizeof(T)]()) {}
  ~Buffer() { delete[] data_; }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  operator T*() const { return data_; }

  void swap(Buffer& other) {
    T* const mine = data_;
    data_ = other.data_;
    other.data_ = mine;
  }

 private:
  T* data_;
};

template <class T>
T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
void fill(T* target, size_t count, T value) {
  for (size_t i = 0; i < count; ++i) target[i] = value;
}

inline void copy(double* target, const double* source, size_t count) {
  __builtin_memcpy(target, source, count * sizeof(double));
}

}  // namespace edgebayes::sequence::EDGEBAYES_LEVEL
