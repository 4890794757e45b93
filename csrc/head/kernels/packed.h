// The base from packed weights, with an estimate of the error.
#pragma once

#include "head/kernels/base.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

#if EDGEBAYES_VECTOR_BYTES == 64
using NativeInts = __m512i;
using HalfInts = __m256i;
#else
using NativeInts = __m256i;
using HalfInts = __m128i;
#endif

constexpr float kTiny = 1e-36f;
// Fine weights also multiply what rounding left of each input, in the unit of their bytes.
constexpr float kFractionScale = 256;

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

// One row of inputs in 16 bits, with a step for each block.
struct InputCodes {
  int16_t *centre, *remainder, *factor;
  float *centre_step, *factor_step;

  InputCodes(const Scratch& scratch, int inputs, size_t row)
      : centre(scratch.centre_codes + row * padded(inputs)),
        remainder(scratch.remainder_codes + row * padded(inputs)),
        factor(scratch.factor_codes + row * padded(inputs)),
        centre_step(scratch.centre_step + row * blocks_in(inputs)),
        factor_step(scratch.factor_step + row * blocks_in(inputs)) {}
};

inline InputSums quantise_inputs(const DenseWeights& layer, const float* centre,
                                 const float* square, const InputCodes codes) {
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
    codes.centre_step[block] = root(sum_of(block_energy)) * (1 / kPackedInputNorm);
    codes.factor_step[block] = max_of(highest) * (1 / kShortNorm);
    largest_step = greater(largest_step, codes.centre_step[block]);
    summed_steps += codes.factor_step[block];
  }
  for (int block = 0; block < blocks_in(layer.inputs); ++block) {
    const int start = block * kBlock, end = least(start + kBlock, padded(layer.inputs));
    const float centre_scale = 1 / codes.centre_step[block];
    const float factor_scale = 1 / codes.factor_step[block];
    for (int at = start; at < end; at += kLanes) {
      const Floats scaled = load(centre + at) * centre_scale;
      const Floats whole = (scaled + kRoundingShift) - kRoundingShift;
      store_shorts(codes.centre + at, whole);
      if (packed.format == Format::kFine)
        store_shorts(codes.remainder + at, (scaled - whole) * kFractionScale);
      store_shorts(codes.factor + at, factored(at) * factor_scale);
    }
  }
  return {sum_of(energy),     sum_of(word_dither), largest_step, sum_of(total),
          root(sum_of(norm)), sum_of(code_dither), summed_steps};
}

// Adds the products of 16-bit values, two to each lane.
inline void add_products(Ints& sums, Bits a, Bits b) {
#ifdef __AVX512VNNI__
  sums = Ints(_mm512_dpwssd_epi32(NativeInts(sums), NativeInts(a), NativeInts(b)));
#else
  sums += Ints(_mm256_madd_epi16(NativeInts(a), NativeInts(b)));
#endif
}

// Each block of weights meets all rows while it sits in L1.
template <int kVectors, Format kFormat>
[[gnu::flatten]] void multiply_packed_tile(const DenseWeights& layer, const Base& base, int start,
                                           const Scratch& scratch) {
  const PackedWeights packed = *layer.packed;
  const int inputs = padded(layer.inputs);
  const Bits code_mask = splat((packed.code_levels - 1) * 0x10001u);
  for (int block = 0; block < blocks_in(inputs); ++block) {
    const int end = least((block + 1) * kBlock, inputs);
    for (int row = 0; row < base.centre.count; ++row) {
      const InputCodes codes(scratch, inputs, row);
      size_t at = size_t(start) * inputs + size_t(block) * kBlock * kVectors * kLanes;
      Ints means[kVectors] = {}, fractions[kVectors] = {}, variances[kVectors] = {};
      for (int input = block * kBlock; input < end; input += 2) {
        const auto pair = [&](const int16_t* operands) {
          return splat(load<uint32_t>(operands + input));
        };
        unrolled<kVectors>([&](int vector) {
          const Bits words = load<Bits>(packed.words + at);
          Bits lowest = words;
          if constexpr (kFormat != Format::kShared) {
            lowest = Bits(EDGEBAYES_X86(cvtepu8_epi16)(load<HalfInts>(packed.bytes + at)));
          }
          if constexpr (kFormat == Format::kFine) {
            add_products(fractions[vector], words, pair(codes.remainder));
            add_products(fractions[vector], lowest, pair(codes.centre));
          }
          if constexpr (kFormat != Format::kSplit) lowest &= code_mask;
          add_products(means[vector], words, pair(codes.centre));
          add_products(variances[vector], lowest, pair(codes.factor));
          at += 2 * kLanes;
        });
      }
      float *mean_out = row_of(base.mean, row) + start,
            *variance_out = row_of(base.variance, row) + start;
      const float centre_step = codes.centre_step[block], factor_step = codes.factor_step[block];
      unrolled<kVectors>([&](int vector) {
        const auto add = [&](float* out, Floats sum, float step) {
          out += vector * kLanes;
          store(out, sum * step + (block ? load(out) : Floats{}));
        };
        Floats mean = to_floats(means[vector]);
        if constexpr (kFormat == Format::kFine)
          mean += to_floats(fractions[vector]) * (1 / kFractionScale);
        add(mean_out, mean, centre_step);
        add(variance_out, to_floats(variances[vector]), factor_step);
      });
    }
  }
}

template <Format kFormat>
void multiply_packed_tiles(const DenseWeights& layer, const Base& base, const Context& context) {
  constexpr int kVectors = kPackedTileVectors, kTile = kVectors * kLanes;
  const int outputs = padded(layer.outputs), tiles = (outputs + kTile - 1) / kTile;
  const int threads = threads_for(2. * layer.inputs * outputs, context.threads);
  parallel_for(threads, threads, [&](int share, int) {
    for (int tile = tiles * share / threads; tile < tiles * (share + 1) / threads; ++tile) {
      with_constant<kVectors>((outputs - tile * kTile) / kLanes, [&](auto vectors) {
        multiply_packed_tile<vectors.value, kFormat>(layer, base, tile * kTile, context.scratch);
      });
    }
  });
}

// Turns one row's sums of words and codes into its mean and variance, and estimates their errors.
inline void decode_base(const DenseWeights& layer, const InputSums sums, const Base base) {
  const PackedWeights packed = *layer.packed;
  // A uniform rounding error has a variance of a twelfth of its step squared.
  const float input_step =
      sums.largest_step / (packed.format == Format::kFine ? kFractionScale : 1);
  const float word_error = root(
      (packed.word_step * packed.word_step * sums.energy + packed.gain * input_step * input_step) /
      12);
  // Small squares may all round down, so their errors are added up, not averaged.
  const float code_error =
      sums.norm / root(12) + sums.summed_steps * packed.code_levels * kBlock / 8;
  const float allowed = layer.budget.systematic;
  for (int unit = 0; unit < padded(layer.outputs); unit += kLanes) {
    const Floats scale = load(packed.word_scale + unit), step = load(packed.code_step + unit);
    const Floats variance =
        max(Floats{}, load(packed.code_floor + unit) * sums.total +
                          step * (load(base.variance.data + unit) - sums.code_dither));
    const Floats variance_error = step * (code_error / allowed);
    const Floats fresh = variance + load(layer.bias_variance + unit) + kTiny;
    store(base.mean.data + unit, scale * (load(base.mean.data + unit) - sums.word_dither));
    store(base.variance.data + unit, variance);
    store(base.spent.data + unit,
          squared(scale * (word_error / allowed)) + variance_error / (4 * fresh) * variance_error);
  }
}

// Returns one bit per row: whether its inputs were in range. The other rows' results are void.
inline uint32_t multiply_packed(const DenseWeights& layer, const Base& base,
                                const Context& context) {
  InputSums sums[kBand];
  uint32_t in_range = 0;
  for (int row = 0; row < base.centre.count; ++row) {
    sums[row] = quantise_inputs(layer, row_of(base.centre, row), row_of(base.square, row),
                                {context.scratch, layer.inputs, size_t(row)});
    if (in_safe_range(sums[row].total) && sums[row].energy < 1e12f) in_range |= 1u << row;
  }
  if (!in_range) return 0;
  const Format format = layer.packed->format;
  (format == Format::kShared  ? multiply_packed_tiles<Format::kShared>
   : format == Format::kSplit ? multiply_packed_tiles<Format::kSplit>
                              : multiply_packed_tiles<Format::kFine>)(layer, base, context);
  for (int row = 0; row < base.centre.count; ++row)
    decode_base(layer, sums[row], base.part(row, 1));
  return in_range;
}

// Whether the errors of a one-row base take no more than a share of the budget. They are measured
// against `noise(unit)`, a variance.
template <class NoiseOf>
inline bool affordable(const DenseWeights& layer, const Base& base, float share, NoiseOf noise) {
  Spending spending;
  for (int unit = 0; unit < layer.outputs; unit += kLanes) {
    spending.add(load(base.spent.data + unit) / noise(unit));
  }
  return spending.within(layer, share);
}

// The variance that the layer's own weights and bias give a unit.
inline Floats fresh_variance(const DenseWeights& layer, const Base& base, int unit) {
  return load(base.variance.data + unit) + load(layer.bias_variance + unit) + kTiny;
}

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
