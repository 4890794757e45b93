// What every kernel header shares. They are all compiled, once per level, as part of table.cpp.
#pragma once

#include "head/kernels.h"
#include "head/parallel.h"
#include "simd/math.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

using namespace simd::EDGEBAYES_LEVEL;

inline int least(int a, int b) { return a < b ? a : b; }
inline float greater(float a, float b) { return a > b ? a : b; }
inline float root(float value) { return __builtin_sqrtf(value); }

template <int kValue>
struct Constant {
  static constexpr int value = kValue;
};

// Calls `body` with a count from 1 to kMost as a Constant, so that its loops unroll.
template <int kMost, class Body>
inline void with_constant(int count, const Body& body) {
  if (count >= kMost) return body(Constant<kMost>{});
  if constexpr (kMost > 1) with_constant<kMost - 1>(count, body);
}

// A loop that is certain to unroll, so that arrays indexed by it stay in registers.
template <int kCount, class Body>
[[gnu::always_inline]] inline void unrolled(const Body& body) {
  if constexpr (kCount > 0) {
    unrolled<kCount - 1>(body);
    body(kCount - 1);
  }
}

// Hides where a pointer came from, so that the compiler keeps it in one register rather than
// adding up its parts in every instruction that uses it.
template <class Value>
inline const Value* opaque(const Value* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// Lanes from `column` on that lie within a row of `width` values.
inline Ints lanes_within(int column, int width) { return Ints(lane_indices()) < width - column; }

// Replaces each vector of the rows with `function(vector, row, column)`.
template <class Function>
inline void transform(const Rows rows, Function function) {
  const int width = padded(rows.width);
  for (int row = 0; row < rows.count; ++row) {
    float* values = row_of(rows, row);
    for (int column = 0; column < width; column += kLanes) {
      store(values + column, function(load(values + column), row, column));
    }
  }
}

// What a ReLU that follows does to a layer's outputs.
inline Floats floor_for(bool rectify) { return splat(rectify ? 0.f : -__builtin_inff()); }

// Notices any infinity or NaN among the vectors that it is shown.
class FiniteCheck {
 public:
  Floats operator()(Floats values) {
    seen_ |= Bits(values - values);
    return values;
  }
  bool passed() const { return nonzero_lanes(Floats(seen_)) == 0; }

 private:
  Bits seen_{};
};

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
