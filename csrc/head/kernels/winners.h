// Stochastic local winner-takes-all. A block's winner is the first unit at which the running sum
// of the softmax exceeds a uniform draw.
#pragma once

#include "head/kernels/planes.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

// Of two units, the first wins if it leads by more than the logit of the draw. All inputs share
// that logit, so it is what a pair's draws hold.
inline void draw_winners(const Winners& layer, Noise noise, const Planes& out) {
  draw_planes(noise, out, [&](WordStream& stream, auto for_each_pair) {
    for_each_pair([&](float* even, float* odd) { store_uniforms(stream, even, odd); });
    if (layer.units > 2) return;
    const auto to_logit = [](float* at) { store(at, log(load(at) / (1 - load(at)))); };
    for_each_pair([&](float* even, float* odd) { to_logit(even), to_logit(odd); });
  });
}

inline void keep_winner(Floats& first, Floats& second, Floats logit) {
  const Ints leads = first - second > logit;
  first = leads ? first : Floats{};
  second = leads ? Floats{} : second;
}

// Calls `compete(first unit, floats between units, draw)` for each block and position.
template <class Compete>
inline void for_each_contest(const Winners layer, const Planes draws, const Planes values,
                             Compete compete) {
  const size_t apart = size_t(layer.positions) * kLanes;
  for (int plane = 0; plane < planes_of(values); ++plane) {
    const float* draw = unit_of(draws, plane);
    const float* end = unit_of(values, plane, values.width);
    for (float* block = unit_of(values, plane); block < end; block += layer.units * apart) {
      size_t at = 0;
      do {
        compete(block + at, apart, load(draw));
        draw += kLanes;
      } while ((at += kLanes) < apart);
    }
  }
}

// Returns the sum of the softmax's terms, which is finite if the values are.
[[gnu::always_inline]] inline Floats compete(int units, float* first, size_t apart, Floats draw) {
  Floats peak = load(first), sums[kMostUnits], total{};
  for (int unit = 1; unit < units; ++unit) peak = max(peak, load(first + unit * apart));
  for (int unit = 0; unit < units; ++unit) {
    sums[unit] = total += exp(load(first + unit * apart) - peak);
  }
  // Rounding may lift the product to the total, and the last unit must still win then.
  sums[units - 1] = splat(__builtin_inff());
  const Floats target = draw * total;
  Floats before{};
  for (int unit = 0; unit < units; before = sums[unit++]) {
    float* at = first + unit * apart;
    const Ints wins = (before <= target) & (target < sums[unit]);
    store(at, wins ? load(at) : Floats{});
  }
  return total;
}

// Works in place. Returns false if values that are not finite left a block without a winner.
[[gnu::flatten]] inline bool winners(const Winners& layer, const Planes& draws,
                                     const Planes& values) {
  FiniteCheck check;
  const auto among = [&](int units) {
    for_each_contest(layer, draws, values, [&](float* first, size_t apart, Floats draw) {
      check(compete(units, first, apart, draw));
    });
  };
  if (layer.units == 2) {
    for_each_contest(layer, draws, values, [](float* first, size_t apart, Floats logit) {
      Floats one = load(first), other = load(first + apart);
      keep_winner(one, other, logit);
      store(first, one);
      store(first + apart, other);
    });
  } else if (layer.units == 4) {
    among(4);  // as a constant, so that the loops unroll
  } else {
    among(layer.units);
  }
  return check.passed();
}

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
