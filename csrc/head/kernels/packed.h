// The mean and variance for one input row from packed 16-bit weights, with an estimate of the
// error.
#pragma once

#include "head/kernels/common.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

#if EDGEBAYES_VECTOR_BYTES == 64
using NativeInts = __m512i;
using HalfInts = __m256i;
#else
using NativeInts = __m256i;
using HalfInts = __m128i;
#endif

constexpr float kTiny = 1e-36f;
// Wide weights also multiply what rounding left of each input, magnified by this.
constexpr float kRemainderScale = 1024;

inline Floats squared(Floats values) { return values * values; }

// Error estimates take fourth powers of the inputs, which must stay within float32.
inline bool in_safe_range(float energy) { return energy > 1e-12f && energy < 1e12f; }

// Sums the share of its budget that each unit has spent.
class Spending {
 public:
  void add(Floats spent) {
    total_ += spent;
    most_ = max(most_, spent);
  }
  // False also if an estimate was NaN.
  bool within(const DenseWeights& layer, float share) const {
    return sum_of(total_) <= share * layer.outputs &&
           max_of(most_) <= share * layer.budget.worst_unit;
  }

 private:
  Floats total_{}, most_{};
};

// Sums over a row of inputs, which the dither and the error estimates need.
struct InputSums {
  float energy, word_dither, largest_step;       // of the centre
  float total, norm, code_dither, summed_steps;  // of the squares, times the input factors
};

inline void store_shorts(int16_t* target, Floats values) {
  using Shorts = int16_t __attribute__((vector_size(kVectorBytes / 2)));
  store(target, __builtin_convertvector(Ints(values + kRoundingShift), Shorts));
}

inline InputSums quantise_inputs(const DenseWeights& layer, const float* centre,
                                 const float* square, const Scratch scratch) {
  const PackedWeights packed = *layer.packed;
  const auto factored = [&](int at) { return load(square + at) * load(packed.input_factor + at); };
  Floats energy{}, word_dither{}, total{}, norm{}, code_dither{};
  float largest_step = 0, summed_steps = 0;
  for (int block = 0; block < blocks_in(layer.inputs); ++block) {
    const int start = block * kBlock, end = least(start + kBlock, padded(layer.inputs));
    Floats block_energy = splat(kTiny), highest = splat(1e-30f);
    for (int at = start; at < end; at += kLanes) {
      block_energy += squared(load(centre + at));
      word_dither += load(centre + at) * load(packed.word_dither + at);
      highest = max(highest, factored(at));
      total += factored(at);
      norm += squared(factored(at));
      code_dither += factored(at) * load(packed.code_dither + at);
    }
    energy += block_energy;
    scratch.centre_step[block] = root(sum_of(block_energy)) * (1 / kPackedInputNorm);
    scratch.factor_step[block] = max_of(highest) * (1 / kShortNorm);
    largest_step = greater(largest_step, scratch.centre_step[block]);
    summed_steps += scratch.factor_step[block];
  }
  for (int block = 0; block < blocks_in(layer.inputs); ++block) {
    const int start = block * kBlock, end = least(start + kBlock, padded(layer.inputs));
    const float centre_scale = 1 / scratch.centre_step[block];
    const float factor_scale = 1 / scratch.factor_step[block];
    for (int at = start; at < end; at += kLanes) {
      const Floats scaled = load(centre + at) * centre_scale;
      const Floats whole = (scaled + kRoundingShift) - kRoundingShift;
      store_shorts(scratch.centre_codes + at, whole);
      if (packed.codes)
        store_shorts(scratch.remainder_codes + at, (scaled - whole) * kRemainderScale);
      store_shorts(scratch.factor_codes + at, factored(at) * factor_scale);
    }
  }
  return {sum_of(energy),     sum_of(word_dither), largest_step, sum_of(total),
          root(sum_of(norm)), sum_of(code_dither), summed_steps};
}

inline Ints multiply_pairs(Bits a, Bits b) {
  return Ints(EDGEBAYES_X86(madd_epi16)(NativeInts(a), NativeInts(b)));
}

template <int kVectors, bool kWide>
[[gnu::flatten]] void multiply_packed_tile(const DenseWeights& layer, int start,
                                           const Scratch& scratch) {
  const PackedWeights packed = *layer.packed;
  const int inputs = padded(layer.inputs);
  const Bits code_mask = splat((packed.code_levels - 1) * 0x10001u);
  size_t at = size_t(start) * inputs;
  Floats means[kVectors] = {}, variances[kVectors] = {};
  for (int block = 0; block < blocks_in(inputs); ++block) {
    Ints mean_sums[kVectors] = {}, remainder_sums[kVectors] = {}, variance_sums[kVectors] = {};
    const int end = least((block + 1) * kBlock, inputs);
    for (int input = block * kBlock; input < end; input += 2) {
      const auto pair_of = [&](const int16_t* codes) {
        return splat(load<uint32_t>(codes + input));
      };
      unrolled<kVectors>([&](int vector) {
        const Bits words = load<Bits>(packed.words + at);
        Bits codes = words & code_mask;
        if constexpr (kWide) {
          codes = Bits(EDGEBAYES_X86(cvtepu8_epi16)(load<HalfInts>(packed.codes + at)));
          remainder_sums[vector] += multiply_pairs(words, pair_of(scratch.remainder_codes));
        }
        mean_sums[vector] += multiply_pairs(words, pair_of(scratch.centre_codes));
        variance_sums[vector] += multiply_pairs(codes, pair_of(scratch.factor_codes));
        at += 2 * kLanes;
      });
    }
    unrolled<kVectors>([&](int vector) {
      Floats sum = to_floats(mean_sums[vector]);
      if constexpr (kWide) sum += to_floats(remainder_sums[vector]) * (1 / kRemainderScale);
      means[vector] += sum * scratch.centre_step[block];
      variances[vector] += to_floats(variance_sums[vector]) * scratch.factor_step[block];
    });
  }
  store(scratch.base_mean + start, means);
  store(scratch.base_variance + start, variances);
}

template <bool kWide>
void multiply_packed_tiles(const DenseWeights& layer, const Context& context) {
  constexpr int kVectors = packed_tile_vectors(kWide), kTile = kVectors * kLanes;
  const int outputs = padded(layer.outputs), tiles = (outputs + kTile - 1) / kTile;
  const int threads = threads_for(2. * layer.inputs * outputs, context.threads);
  parallel_for(threads, threads, [&](int share, int) {
    for (int tile = tiles * share / threads; tile < tiles * (share + 1) / threads; ++tile) {
      with_constant<kVectors>((outputs - tile * kTile) / kLanes, [&](auto vectors) {
        multiply_packed_tile<vectors.value, kWide>(layer, tile * kTile, context.scratch);
      });
    }
  });
}

// Writes `centre @ mean` and `square @ variance` to the scratch's base, and each unit's squared
// error, relative to the systematic budget, to `spent`. Returns false for inputs out of range.
inline bool multiply_packed(const DenseWeights& layer, const float* centre, const float* square,
                            const Context& context) {
  const Scratch scratch = context.scratch;
  const PackedWeights packed = *layer.packed;
  const InputSums sums = quantise_inputs(layer, centre, square, scratch);
  if (!in_safe_range(sums.total) || !(sums.energy < 1e12f)) return false;

  (packed.codes ? multiply_packed_tiles<true> : multiply_packed_tiles<false>)(layer, context);

  // A uniform rounding error has a variance of a twelfth of its step squared.
  const float levels = packed.code_levels, word_step = packed.codes ? 1 : levels;
  const float input_step = sums.largest_step / (packed.codes ? kRemainderScale : 1);
  const float word_error =
      root((word_step * word_step * sums.energy + packed.gain * input_step * input_step) / 12);
  // Small squares may all round down, so their errors are added up, not averaged.
  const float code_error = sums.norm / root(12) + sums.summed_steps * levels * kBlock / 8;
  const float allowed = layer.budget.systematic;
  for (int unit = 0; unit < padded(layer.outputs); unit += kLanes) {
    const Floats scale = load(packed.word_scale + unit), step = load(packed.code_step + unit);
    const Floats variance =
        max(Floats{}, load(packed.code_floor + unit) * sums.total +
                          step * (load(scratch.base_variance + unit) - sums.code_dither));
    const Floats variance_error = step * (code_error / allowed);
    const Floats fresh = variance + load(layer.bias_variance + unit) + kTiny;
    store(scratch.base_mean + unit, scale * (load(scratch.base_mean + unit) - sums.word_dither));
    store(scratch.base_variance + unit, variance);
    store(scratch.spent + unit,
          squared(scale * (word_error / allowed)) + variance_error / (4 * fresh) * variance_error);
  }
  return true;
}

// Whether the errors in `spent` take no more than a share of the budget. They are measured
// against `noise(unit)`, a variance.
template <class NoiseOf>
inline bool affordable(const DenseWeights& layer, const Scratch& scratch, float share,
                       NoiseOf noise) {
  Spending spending;
  for (int unit = 0; unit < layer.outputs; unit += kLanes) {
    spending.add(load(scratch.spent + unit) / noise(unit));
  }
  return spending.within(layer, share);
}

// The variance that the layer's own weights and bias give a unit.
inline Floats fresh_variance(const DenseWeights& layer, const Scratch& scratch, int unit) {
  return load(scratch.base_variance + unit) + load(layer.bias_variance + unit) + kTiny;
}

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
