// Dense layers whose weights are mostly zero, by local reparameterisation in float32.
//
// Lanes hold a sample's input and its square in turn, so one product with a weight's mean and
// variance adds to both of the output's moments, and 40 samples fill five AVX-512 vectors exactly.
#pragma once

#include "head/kernels/winners.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

constexpr int kSparseVectors = 6;
static_assert(kSparseVectors * kLanes / 2 <= kSparseTile);

// Writes `kVectors` of values and squares for both inputs of each pair. `value_of(plane, input)`
// gives a value, and `compete(plane, pair, values)` may change a pair's.
template <int kVectors, class Value, class Compete>
inline void pair_with_squares(const int* pairs, int count, float* operands, Value value_of,
                              Compete compete) {
  for (int at = 0; at < count; ++at, operands += 2 * kVectors * kLanes) {
    const size_t pair = pairs[at];
    Floats values[(kVectors + 1) / 2][2];
    unrolled<(kVectors + 1) / 2>([&](int plane) {
      unrolled<2>([&](int unit) { values[plane][unit] = value_of(plane, 2 * pair + unit); });
      compete(plane, pair, values[plane]);
    });
    unrolled<2 * kVectors>([&](int index) {
      const int unit = index / kVectors, vector = index % kVectors;
      const Floats value = values[vector / 2][unit], square = value * value;
      store(operands + index * kLanes, vector % 2 ? zip<1>(value, square) : zip<0>(value, square));
    });
  }
}

template <int kVectors>
[[gnu::flatten, gnu::noinline]] void read_operands(const SparseInput& given, const int* pairs,
                                                   int count, float* operands) {
  const SparseInput in = given;
  const auto read = [&](auto value_of, auto compete) {
    pair_with_squares<kVectors>(pairs, count, operands, value_of, compete);
  };
  const auto stored = [&](int plane, size_t input) {
    return load(unit_of(in.values, plane, input));
  };
  const auto drawn = [&](int plane, size_t input) {
    return in.mean[input] + in.std[input] * stored(plane, input);
  };
  const auto contest = [&](int plane, size_t pair, Floats(&values)[2]) {
    keep_winner(values[0], values[1], load(unit_of(in.contests, plane, pair)));
  };
  const auto rectify = [floor = floor_for(in.rectify)](int, size_t, Floats(&values)[2]) {
    for (Floats& value : values) value = max(floor, value);
  };
  if (in.contests.data) return in.mean ? read(drawn, contest) : read(stored, contest);
  return in.mean ? read(drawn, rectify) : read(stored, rectify);
}

// The samples that fill `kVectors`, from the first plane on. Returns whether they are finite.
template <int kVectors>
[[gnu::flatten]] bool multiply_links(const SparseWeights& given, const SparseInput& in,
                                     const Planes noise, const Planes out, float* room) {
  constexpr int kStride = kVectors * kLanes;
  const SparseWeights layer = given;
  const Link* link = layer.links;
  const uint8_t *source = layer.sources, *count = layer.counts;
  const Floats floor = floor_for(layer.rectify);
  float *operands = room, *partial = room + kSparseBlock * kStride;
  FiniteCheck check;
  for (int start = 0; start == 0 || start < layer.read_count; start += kSparseBlock / 2) {
    const int end = least(start + kSparseBlock / 2, layer.read_count);
    read_operands<kVectors>(in, layer.read + start, end - start, operands);
    for (int output = 0; output < layer.outputs; output += 2) {
      Floats sums[2][kVectors + 1] = {};
      const auto for_each_sum = [&](auto body) {
        unrolled<2 * kVectors>([&](int at) {
          body(sums[at / kVectors][at % kVectors], at / kVectors,
               partial + size_t(output) * kStride + at * kLanes);
        });
      };
      if (start == 0) {
        const Link& bias = layer.biases[output / 2];
        for_each_sum([&](Floats& sum, int unit, float*) { sum = repeat_two(&bias.to[unit]); });
      } else {
        for_each_sum([](Floats& sum, int, float* kept) { sum = load(kept); });
      }
      for (const Link* last = link + *count++; link < last; ++link) {
        const float* values = opaque(operands + size_t{*source++} * kStride);
        const Floats one = repeat_two(&link->to[0]), other = repeat_two(&link->to[1]);
        unrolled<kVectors>([&](int vector) {
          const Floats value = in_register(load(values + vector * kLanes));
          sums[0][vector] += one * value;
          sums[1][vector] += other * value;
        });
      }
      if (end < layer.read_count) {
        for_each_sum([](Floats& sum, int, float* kept) { store(kept, sum); });
        continue;
      }
      unrolled<(kVectors + 1) / 2 * 2>([&](int at) {
        const int plane = at / 2, unit = at % 2;
        const Floats low = sums[unit][2 * plane], high = sums[unit][2 * plane + 1];
        Floats value = unzip<0>(low, high);
        if (layer.noisy) {
          value += sqrt(unzip<1>(low, high)) * load(unit_of(noise, plane, output + unit));
        }
        store(unit_of(out, plane, output + unit), max(floor, check(value)));
      });
    }
  }
  return check.passed();
}

// `room` holds 2 * kSparseTile floats for each input of a block and each padded output.
inline bool sparse(const SparseWeights& layer, const SparseInput& in, const Planes& draws,
                   const Planes& out, float* room) {
  const int vectors = (2 * out.count + kLanes - 1) / kLanes;
  bool finite = true;
  for (int first = 0; first < vectors; first += kSparseVectors) {
    const auto rest = [&](const Planes& all) {
      return Planes{all.data ? unit_of(all, first / 2) : nullptr, all.stride, 0, all.width};
    };
    const SparseInput part{rest(in.values), in.mean, in.std, in.rectify, rest(in.contests)};
    with_constant<kSparseVectors>(vectors - first, [&](auto count) {
      finite &= multiply_links<count.value>(layer, part, rest(draws), rest(out), room);
    });
  }
  return finite;
}

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
