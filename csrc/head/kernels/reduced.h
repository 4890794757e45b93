// A dense layer on many samples in 16 bits. Each sample is a shared centre plus a deviation. The
// centre is multiplied once; the deviations' rounding errors are small beside the noise itself.
#pragma once

#include "head/kernels/base.h"
#include "head/kernels/outputs.h"
#include "head/kernels/packed.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

// Keeps the rounded high half of each 16-bit product. Unlike the wider integer instructions, this
// takes inputs one at a time, so every zero can be skipped.
struct ShortArithmetic {
  using Weight = int16_t;
  using Sum = uint16_t __attribute__((vector_size(kVectorBytes)));
  static constexpr int kOutputs = 2 * kLanes;
  const float *low_steps, *high_steps;  // per block, for each half of a lane

  static Sum product(const float* operand, const Weight* weights) {
    const auto operands = NativeInts(splat(load<uint32_t>(operand)));
    return Sum(EDGEBAYES_X86(mulhrs_epi16)(operands, load<NativeInts>(weights)));
  }
  template <int kVectors>
  void finish(const Sum (&sums)[kVectors], int block, float* out) const {
    const float low_step = low_steps[block] * 0x1p-16f, high_step = high_steps[block];
    unrolled<kVectors>([&](int vector) {
      float *low = out + vector * kOutputs, *high = low + kLanes;
      store(low,
            to_floats(Ints(Bits(sums[vector]) << 16)) * low_step + (block ? load(low) : Floats{}));
      store(high,
            to_floats(Ints(sums[vector]) >> 16) * high_step + (block ? load(high) : Floats{}));
    });
  }

  // The nearest integers, in the two halves of each lane.
  static Bits encode(Floats low, Floats high) {
    return (Bits(low + kRoundingShift) & 0xffff) | Bits(high + kRoundingShift) << 16;
  }
};

// How the samples of a layer's input vary.
struct Survey {
  float spread;           // the inputs' variances, summed
  float deviation_error;  // the rounding error of the deviations' product, before its scale
  float square_error;     // likewise for the squares' product
  float factored_total;   // the mean squares times the input factors, summed
  // Of the standard deviations of the squares, times the input factors:
  float wobble_sum, wobble_norm, wobble_max;
};

// Also writes the scratch's centre, mean square, and the step of each block.
inline Survey survey_inputs(const DenseWeights& layer, const Rows in, const Scratch scratch) {
  const float share = 1.f / in.count;
  Floats ranges{}, total{}, wobble_sum{}, wobble_norm{}, wobble_max{};
  float deviation_steps = 0, square_steps = 0;
  for (int block = 0; block < blocks_in(in.width); ++block) {
    Floats reaches = splat(kTiny), peaks = splat(kTiny);
    const int end = least((block + 1) * kBlock, padded(in.width));
    for (int start = block * kBlock; start < end; start += 2 * kLanes) {
      Floats low[2], high[2], squares[2] = {}, fourths[2] = {};
      for (int half = 0; half < 2; ++half)
        low[half] = high[half] = load(in.data + start + half * kLanes);
      for (int row = 0; row < in.count; ++row) {
        for (int half = 0; half < 2; ++half) {
          const Floats x = load(row_of(in, row) + start + half * kLanes);
          low[half] = min(low[half], x);
          high[half] = max(high[half], x);
          squares[half] += x * x;
          fourths[half] += squared(x * x);
        }
      }
      for (int half = 0; half < 2; ++half) {
        const int at = start + half * kLanes;
        // A unit that is ever zero is centred there, so that its zeros can be skipped.
        const Ints never_zero = (low[half] > 0) | (high[half] < 0);
        const Floats centre = never_zero ? (low[half] + high[half]) / 2 : Floats{};
        const Floats square = squares[half] * share,
                     factor = load(layer.sampled->input_factor + at);
        const Floats wobble = factor * sqrt(abs(fourths[half] * share - squared(square)));
        store(scratch.centre + at, centre);
        store(scratch.square + at, square);
        reaches += squared(max(high[half] - centre, centre - low[half]));
        peaks += squared(factor * squared(max(high[half], -low[half])));
        ranges += squared(high[half] - low[half]);
        total += factor * square;
        wobble_sum += wobble;
        wobble_norm += squared(wobble);
        wobble_max = max(wobble_max, wobble);
      }
    }
    const float step = root(sum_of(reaches)) * (1 / kShortNorm);
    scratch.deviation_step[block] = step;
    scratch.square_step[block] = root(sum_of(peaks)) * (1 / kShortNorm);
    deviation_steps += step * step;
    square_steps += scratch.square_step[block];
  }
  // The range of up to 64 Gaussian draws is about 4.5 standard deviations at most. Each product,
  // and the two operands as a whole, add a rounding error; those of the squares may all agree,
  // at a quarter of a step on average, but such a bound needs only half the budget's margin.
  return {sum_of(ranges) / 20,       root(deviation_steps * (kBlock + 2) / 12),
          square_steps * kBlock / 8, sum_of(total),
          sum_of(wobble_sum),        root(sum_of(wobble_norm)),
          max_of(wobble_max)};
}

// How the variance of each sample is found.
enum class Plan {
  kRescale,   // the centre's variance, times one number per sample
  kMultiply,  // a 16-bit product of its own
  kRefuse,    // 16 bits are too few for this layer and input
};

// Computes the base, in float32 if need be, and picks the cheapest plan within the budget.
inline Plan choose_plan(const DenseWeights& layer, const Survey& survey, const Context& context) {
  const Scratch scratch = context.scratch;
  const SampledWeights weights = *layer.sampled;
  const Rows centre{scratch.centre, 0, 1, layer.inputs},
      mean{scratch.base_mean, 0, 1, layer.outputs};
  const Base base{centre, like(centre, scratch.square), mean, like(mean, scratch.base_variance),
                  like(mean, scratch.spent)};
  // Noise from the inputs also hides errors, but later layers might cancel it, so it counts for
  // no more than the layer's own.
  const auto noise = [&](int unit) {
    const Floats fresh = fresh_variance(layer, base, unit);
    return fresh + min(fresh, load(weights.mean_power + unit) * survey.spread);
  };
  if (!layer.packed || !multiply_packed(layer, base, context) ||
      !affordable(layer, base, 0.7f, noise)) {
    multiply_base(layer, base, context);
    __builtin_memset(scratch.spent, 0, padded(layer.outputs) * sizeof(float));
  }

  const float per_allowed = 1 / layer.budget.random;
  Spending rescaling, multiplying;
  for (int unit = 0; unit < layer.outputs; unit += kLanes) {
    const Floats per_noise = 1 / noise(unit);
    const Floats per_fresh = 0.25f / fresh_variance(layer, base, unit);
    const Floats deviation = load(weights.mean.scale + unit) * survey.deviation_error * per_allowed;
    const auto spent_with = [&](Floats variance_error) {
      variance_error *= per_allowed;
      return per_noise * (load(scratch.spent + unit) + squared(deviation) +
                          variance_error * per_fresh * variance_error);
    };
    const Floats rms = load(weights.residual_rms + unit), worst = load(weights.residual_max + unit);
    rescaling.add(spent_with(weights.independent_inputs
                                 ? max(rms * survey.wobble_norm, worst * survey.wobble_max)
                                 : worst * survey.wobble_sum));
    multiplying.add(spent_with(load(weights.both.scale + 2 * unit + kLanes) * survey.square_error));
  }
  if (rescaling.within(layer, 1)) return Plan::kRescale;
  return multiplying.within(layer, 1) ? Plan::kMultiply : Plan::kRefuse;
}

template <Plan kPlan>
bool run_reduced_group(const DenseWeights& layer, const Rows& all_inputs, const Survey& survey,
                       const Group& group, const Scratch scratch) {
  const Rows in = group.part_of(all_inputs);
  const Rows codes = group.part_of(like(all_inputs, scratch.codes));

  const int blocks = blocks_in(in.width);
  uint64_t* masks = scratch.masks + group.first * blocks;
  float* sample_scale = scratch.sample_scale + group.first;
  const float* input_factor = layer.sampled->input_factor;

  for (int row = 0; row < in.count; ++row) {
    Floats total{};
    scan_row(row_of(in, row), in.width, masks + row * blocks, [&](Floats x, int block, int at) {
      const Floats deviation = (x - load(scratch.centre + at)) * scratch.deviation_scale[block];
      const Floats factored = x * x * load(input_factor + at);
      total += factored;
      const Floats second =
          kPlan == Plan::kRescale ? deviation : factored * scratch.square_scale[block];
      store(row_of(codes, row) + at, ShortArithmetic::encode(deviation, second));
    });
    if constexpr (kPlan == Plan::kRescale)
      sample_scale[row] = sum_of(total) / survey.factored_total;
  }

  const SampledWeights weights = *layer.sampled;
  const auto mean = [base = scratch.base_mean, bias = layer.bias_mean](Floats deviation, int at) {
    return deviation + load(base + at) + load(bias + at);
  };
  if constexpr (kPlan == Plan::kRescale) {
    multiply<ShortArithmetic>({{scratch.deviation_step, scratch.deviation_step},
                               codes,
                               masks,
                               weights.mean.values,
                               group.out});
    return write_draws(
        layer, group,
        [=](Floats stored, int, int at) {
          return mean(stored * load(weights.mean.scale + at), at);
        },
        [=](int row, int at) { return load(scratch.base_variance + at) * sample_scale[row]; });
  } else {
    const size_t stride = 2 * group.out.stride;
    const Rows both{scratch.products + group.first * stride, stride, in.count,
                    2 * padded(layer.outputs)};
    multiply<ShortArithmetic>(
        {{scratch.deviation_step, scratch.square_step}, codes, masks, weights.both.values, both});
    const auto product = [=](int row, int at) {
      return load(row_of(both, row) + at) * load(weights.both.scale + at);
    };
    return write_draws(
        layer, group, [=](Floats, int row, int at) { return mean(product(row, 2 * at), at); },
        [=](int row, int at) { return product(row, 2 * at + kLanes); });
  }
}

// Returns false, with `out` unwritten, if the errors would exceed the layer's budget.
inline bool try_reduced(const DenseWeights& layer, const Rows& in, Draws draws, const Rows& out,
                        Context& context) {
  const Scratch& scratch = context.scratch;
  const Survey survey = survey_inputs(layer, in, scratch);
  if (!in_safe_range(survey.factored_total)) return false;
  const Plan plan = choose_plan(layer, survey, context);
  if (plan == Plan::kRefuse) return false;

  for (int block = 0; block < blocks_in(in.width); ++block) {
    scratch.deviation_scale[block] = 1 / scratch.deviation_step[block];
    scratch.square_scale[block] = 1 / scratch.square_step[block];
  }
  const auto run = plan == Plan::kRescale ? run_reduced_group<Plan::kRescale>
                                          : run_reduced_group<Plan::kMultiply>;
  for_each_group(out, draws, 0.25 * layer.inputs * layer.outputs, context,
                 [&](const Group& group) { return run(layer, in, survey, group, scratch); });
  return true;
}

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
