// Elementary functions on vectors of floats, good to a few units in the last place.
#pragma once

#include "simd/vector.h"

namespace edgebayes::simd::EDGEBAYES_LEVEL {

constexpr float kLog2 = 0.69314718f;
// Adding this leaves a small float's nearest integer in the low bits of the sum.
constexpr float kRoundingShift = 0x1.8p23f;

// Coefficients run from the constant term upwards.
template <class... Higher>
inline Floats polynomial(Floats x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) > 0) return constant + x * polynomial(x, higher...);
  return splat(constant);
}

// exp(x) = power * (1 + excess), where power is a power of two, or zero below x = -87.7.
struct Exponential {
  Floats power, excess;
};

inline Exponential split_exp(Floats x) {
  x = min(splat(88.f), max(splat(-88.f), x));
  const Floats shifted = x * (1 / kLog2) + kRoundingShift;
  const Floats exponent = shifted - kRoundingShift;
  const Floats rest = x - exponent * 0.693359375f + exponent * 2.12194440e-4f;
  return {Floats((Bits(shifted) + 127) << 23),
          rest * polynomial(rest, 1.f, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720)};
}

inline Floats exp(Floats x) {
  const auto [power, excess] = split_exp(x);
  return power * excess + power;
}

inline Floats expm1(Floats x) {
  const auto [power, excess] = split_exp(x);
  return power * excess + (power - 1);
}

// x = mantissa * 2^exponent, with the mantissa between sqrt(1/2) and sqrt(2).
struct Binade {
  Floats mantissa, exponent;
};

inline Binade split_binade(Floats x) {
  constexpr int32_t kSqrtHalf = 0x3f3504f3;
  const Ints offset = Ints(x) - kSqrtHalf;
  return {Floats((offset & 0x7fffff) + kSqrtHalf), to_floats(offset >> 23)};
}

// For x >= 0. Zero gives -88 rather than minus infinity, so that 0 * log(0) is 0.
inline Floats log(Floats x) {
  const auto [mantissa, exponent] = split_binade(x);
  const Floats ratio = (mantissa - 1) / (mantissa + 1);
  return exponent * kLog2 + ratio * polynomial(ratio * ratio, 2.f, 2.f / 3, 2.f / 5, 2.f / 7);
}

}  // namespace edgebayes::simd::EDGEBAYES_LEVEL
