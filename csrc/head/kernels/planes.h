// Getting values into planes and out of them.
#pragma once

#include "head/kernels/noise.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

inline int planes_of(const Planes& planes) { return (planes.count + kLanes - 1) / kLanes; }

inline float* unit_of(const Planes& planes, int plane, size_t unit = 0) {
  return planes.data + plane * planes.stride + unit * kLanes;
}

[[gnu::always_inline]] inline void transpose(Floats (&square)[kLanes]) {
  unrolled<__builtin_ctz(kLanes)>([&](int) {
    Floats next[kLanes];
    unrolled<kLanes / 2>([&](int at) {
      next[2 * at] = zip<0>(square[at], square[at + kLanes / 2]);
      next[2 * at + 1] = zip<1>(square[at], square[at + kLanes / 2]);
    });
    unrolled<kLanes>([&](int at) { square[at] = next[at]; });
  });
}

[[gnu::flatten]] inline void to_planes(const Rows& rows, const Planes& planes) {
  const Rows in = rows;
  const Planes out = planes;
  for (int plane = 0; plane < planes_of(out); ++plane) {
    for (int unit = 0; unit < in.width; unit += kLanes) {
      Floats square[kLanes];
      unrolled<kLanes>([&](int lane) {
        square[lane] = load(row_of(in, least(plane * kLanes + lane, in.count - 1)) + unit);
      });
      transpose(square);
      unrolled<kLanes>([&](int at) { store(unit_of(out, plane, unit + at), square[at]); });
    }
  }
}

[[gnu::flatten]] inline void to_rows(const Planes& planes, const Rows& rows) {
  const Planes in = planes;
  const Rows out = rows;
  for (int plane = 0; plane < planes_of(in); ++plane) {
    for (int unit = 0; unit < padded(in.width); unit += kLanes) {
      Floats square[kLanes];
      unrolled<kLanes>([&](int at) {
        square[at] = unit + at < in.width ? load(unit_of(in, plane, unit + at)) : Floats{};
      });
      transpose(square);
      unrolled<kLanes>([&](int lane) {
        const int row = plane * kLanes + lane;
        if (row < out.count) store(row_of(out, row) + unit, square[lane]);
      });
    }
  }
}

// Gives every sample the same values.
inline void repeat(const float* values, const Planes& planes) {
  const Planes out = planes;
  for (int plane = 0; plane < planes_of(out); ++plane) {
    for (int unit = 0; unit < out.width; ++unit) {
      store(unit_of(out, plane, unit), splat(values[unit]));
    }
  }
}

// Draws samples from one input's moments. Returns whether they are finite.
inline bool expand_planes(const float* mean, const float* std, bool rectify, const Planes& draws,
                          const Planes& planes) {
  const Planes noise = draws, out = planes;
  const Floats floor = floor_for(rectify);
  FiniteCheck check;
  for (int plane = 0; plane < planes_of(out); ++plane) {
    for (int unit = 0; unit < out.width; ++unit) {
      const Floats value = mean[unit] + std[unit] * load(unit_of(noise, plane, unit));
      store(unit_of(out, plane, unit), max(floor, check(value)));
    }
  }
  return check.passed();
}

inline bool scale_planes(float factor, const Planes& planes) {
  const Planes values = planes;
  FiniteCheck check;
  for (int plane = 0; plane < planes_of(values); ++plane) {
    for (int unit = 0; unit < values.width; ++unit) {
      float* at = unit_of(values, plane, unit);
      store(at, check(load(at) * factor));
    }
  }
  return check.passed();
}

// With p = exp(x) / sum, a sample's entropy is log(sum) less the mean of x under p.
inline double tally_planes(const Planes& planes, double* total) {
  const Planes logits = planes;
  Floats entropies{}, shares[kChunk / kLanes];
  for (int plane = 0; plane < planes_of(logits); ++plane) {
    float *first = unit_of(logits, plane), *end = unit_of(logits, plane, logits.width);
    Floats peak = load(first), sum{}, weighted{};
    for (const float* at = first; at < end; at += kLanes) peak = max(peak, load(at));
    for (float* at = first; at < end; at += kLanes) {
      const Floats below = max(splat(-100.f), load(at) - peak), term = exp(below);
      store(at, term);
      sum += term;
      weighted += term * below;
    }
    const Ints real = lanes_within(plane * kLanes, logits.count);
    shares[plane] = real ? 1 / sum : Floats{};
    entropies += real ? log(sum) - weighted * shares[plane] : Floats{};
  }
  for (int unit = 0; unit < logits.width; ++unit) {
    Floats sum{};
    for (int plane = 0; plane < planes_of(logits); ++plane) {
      sum += load(unit_of(logits, plane, unit)) * shares[plane];
    }
    total[unit] += sum_of(sum);
  }
  return sum_of(entropies);
}

// Fills planes with the draws that rows would get, a few units at a time. `convert(stream,
// for_each_pair)` stores the draws of the even and of the odd samples in each pair of vectors.
template <class Convert>
inline void draw_planes(Noise noise, const Planes& planes, Convert convert) {
  constexpr int kUnitsAtOnce = 64;
  const Planes out = planes;
  const int width = out.width + out.width % 2;
  for (int plane = 0; plane < planes_of(out); ++plane) {
    WordStream stream = WordStream::along_plane(noise, plane * kLanes);
    for (int unit = 0; unit < width; unit += kUnitsAtOnce) {
      float* end = unit_of(out, plane, least(unit + kUnitsAtOnce, width));
      const auto for_each_pair = [first = unit_of(out, plane, unit), end](auto body) {
        for (float* at = first; at < end; at += 2 * kLanes) body(at, at + kLanes);
      };
      convert(stream, for_each_pair);
      for_each_pair([](float* even, float* odd) {
        const Floats evens = load(even), odds = load(odd);
        store(even, zip<0>(evens, odds));
        store(odd, zip<1>(evens, odds));
      });
    }
  }
}

inline void draw_normal_planes(Noise noise, const Planes& out) {
  draw_planes(noise, out, [](WordStream& stream, auto for_each_pair) {
    for_each_pair([&](float* even, float* odd) { store_words(stream, even, odd); });
    words_to_normals(for_each_pair);
  });
}

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
