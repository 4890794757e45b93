// Dense layers: in 16 bits where that is accurate enough, and otherwise in float32.
#pragma once

#include "head/kernels/base.h"
#include "head/kernels/noise.h"
#include "head/kernels/outputs.h"
#include "head/kernels/scattered.h"

#ifdef __AVX2__
#include "head/kernels/reduced.h"
#endif

namespace edgebayes::head::EDGEBAYES_LEVEL {

#ifdef __AVX2__
constexpr bool kHasReducedPrecision = true;

// Returns one bit per row: whether its result is within the budget.
inline uint32_t try_packed(const DenseWeights& layer, const Base& base, const Context& context) {
  uint32_t good = multiply_packed(layer, base, context);
  for (int row = 0; row < base.centre.count; ++row) {
    const Base one = base.part(row, 1);
    const auto noise = [&](int unit) { return fresh_variance(layer, one, unit); };
    if (!affordable(layer, one, 1, noise)) good &= ~(1u << row);
  }
  return good;
}
#else
constexpr bool kHasReducedPrecision = false;

inline uint32_t try_packed(const DenseWeights&, const Base&, const Context&) { return 0; }
inline bool try_reduced(const DenseWeights&, const Rows&, Draws, const Rows&, Context&) {
  return false;
}
#endif

// Returns one bit per row: whether it used reduced precision.
inline uint32_t multiply_shared(const DenseWeights& layer, const Base& base,
                                const Context& context) {
  const Rows in = base.centre;
  if (layer.scattered) {
    for (int row = 0; row < in.count; ++row) {
      multiply_scattered(layer, row_of(in, row), row_of(base.mean, row), row_of(base.variance, row),
                         context.scratch);
    }
    return 0;
  }
  square_rows(in, base.square.data);
  const uint32_t reduced =
      layer.packed && context.allow_reduced ? try_packed(layer, base, context) : 0;
  // Each stretch of the other rows shares one pass over the float32 weights.
  for (int first = 0, end; first < in.count; first = end + 1) {
    for (end = first; end < in.count && !(reduced >> end & 1);) ++end;
    if (end > first) multiply_base(layer, base.part(first, end - first), context);
  }
  return reduced;
}

inline uint32_t moments(const DenseWeights& layer, const Rows& in, const Rows& mean, float* std,
                        const Context& context) {
  const Scratch& scratch = context.scratch;
  const Base base{in, like(in, scratch.square), mean, like(mean, std), like(mean, scratch.spent)};
  const uint32_t reduced = multiply_shared(layer, base, context);
  transform(base.mean,
            [bias = layer.bias_mean](Floats sum, int, int at) { return sum + load(bias + at); });
  transform(base.variance, [bias = layer.bias_variance](Floats sum, int, int at) {
    return sqrt(sum + load(bias + at));
  });
  return reduced;
}

inline void expand(const DenseWeights& layer, const float* mean, const float* std, Draws draws,
                   const Rows& out, Context& context) {
  for_each_group(out, draws, 0, context, [&](const Group& group) {
    return write_outputs(layer, group.out, [=, noise = group.noise](Floats, int row, int at) {
      return load(mean + at) + load(std + at) * load(row_of(noise, row) + at);
    });
  });
}

// Adds what the drawn weights add to the mean. Weight (j, i) takes the noise of unit
// j * inputs + i.
inline void add_weight_noise(const DenseWeights& layer, const Rows& in, const Group& group,
                             float* room) {
  const int inputs = padded(layer.inputs);
  const Rows draws{room, in.stride, 2, in.width};
  for (int pair = 0; pair < in.count; pair += 2) {
    const Noise source{group.source.key, group.source.first_sample + pair};
    for (int output = 0; output < layer.outputs; ++output) {
      draw_normal(source, uint32_t(output) * layer.inputs, draws);
      const float* std = layer.drawn_std + size_t(output) * inputs;
      for (int row = pair; row < least(pair + 2, in.count); ++row) {
        const float *x = row_of(in, row), *noise = row_of(draws, row - pair);
        Floats sum{};
        for (int at = 0; at < inputs; at += kLanes) {
          sum += load(x + at) * load(std + at) * load(noise + at);
        }
        row_of(group.out, row)[output] += sum_of(sum);
      }
    }
  }
}

inline bool run_float_group(const DenseWeights& layer, const Rows& all_inputs, const Group& group,
                            const Scratch& scratch, int threads) {
  const Rows in = group.part_of(all_inputs),
             variance = like(group.out, scratch.products + group.first * group.out.stride);
  const Rows squares = group.part_of(like(all_inputs, scratch.codes));
  uint64_t* masks = scratch.masks + group.first * blocks_in(in.width);
  const auto mean = [bias = layer.bias_mean](Floats sum, int, int at) {
    return sum + load(bias + at);
  };
  const auto draw = [&](auto weights_variance) {
    return layer.exact ? write_draws<true>(layer, group, mean, weights_variance)
                       : write_draws(layer, group, mean, weights_variance);
  };

  multiply_floats(in, layer.mean, layer.read, group.out, masks, threads);
  if (layer.drawn_std) add_weight_noise(layer, in, group, squares.data);
  if (layer.variance) {
    square_rows(in, squares.data);
    multiply_floats(squares, layer.variance, layer.read, variance, masks, threads);
    return draw([=](int row, int at) { return load(row_of(variance, row) + at); });
  }
  if (layer.noisy) return draw([](int, int) { return Floats{}; });
  return write_outputs(layer, group.out, mean);
}

inline void dense(const DenseWeights& layer, const Rows& in, Draws draws, const Rows& out,
                  Context& context) {
  if (layer.sampled && context.allow_reduced && try_reduced(layer, in, draws, out, context)) {
    context.used_reduced = true;
    return;
  }
  // A lone row is shared out by tiles of outputs instead.
  const double weights = double(layer.inputs) * layer.outputs;
  const int tile_threads = in.count == 1 ? threads_for(4 * weights, context.threads) : 1;
  const double cost = layer.drawn_std ? 16 * weights : layer.variance ? weights : weights / 2;
  for_each_group(out, draws, cost, context, [&](const Group& group) {
    return run_float_group(layer, in, group, context.scratch, tile_threads);
  });
}

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
