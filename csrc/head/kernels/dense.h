// Dense layers: in 16 bits where that is accurate enough, and otherwise in float32.
#pragma once

#include "head/kernels/base.h"
#include "head/kernels/outputs.h"

#ifdef __AVX2__
#include "head/kernels/reduced.h"
#endif

namespace edgebayes::head::EDGEBAYES_LEVEL {

#ifdef __AVX2__
constexpr bool kHasReducedPrecision = true;

inline bool try_packed(const DenseWeights& layer, const float* input, const Context& context) {
  const Scratch& scratch = context.scratch;
  return multiply_packed(layer, input, scratch.square, context) &&
         affordable(layer, scratch, 1,
                    [&](int unit) { return fresh_variance(layer, scratch, unit); });
}
#else
constexpr bool kHasReducedPrecision = false;

inline bool try_packed(const DenseWeights&, const float*, const Context&) { return false; }
inline bool try_reduced(const DenseWeights&, const Rows&, Noise, const Rows&, Context&) {
  return false;
}
#endif

inline void moments(const DenseWeights& layer, float* input, float* mean, float* std,
                    Context& context) {
  const Scratch scratch = context.scratch;
  square_rows({input, 0, 1, layer.inputs}, scratch.square);
  if (layer.packed && context.allow_reduced && try_packed(layer, input, context)) {
    context.used_reduced = true;
  } else {
    multiply_base(layer, input, scratch.square, context);
  }
  for (int unit = 0; unit < padded(layer.outputs); unit += kLanes) {
    store(mean + unit, load(scratch.base_mean + unit) + load(layer.bias_mean + unit));
    store(std + unit, sqrt(load(scratch.base_variance + unit) + load(layer.bias_variance + unit)));
  }
}

inline void expand(const DenseWeights& layer, const float* mean, const float* std, Noise noise,
                   const Rows& out, Context& context) {
  for_each_group(out, noise, 0, context, [&](const Group& group) {
    draw_normal(group.source, 0, group.out);
    return write_outputs(layer, group.out, [=](Floats draws, int, int at) {
      return load(mean + at) + load(std + at) * draws;
    });
  });
}

// What the drawn weights and bias add to the mean. Weight (j, i) takes the noise of unit
// j * inputs + i, and the biases take the units after the last weight.
inline void draw_weight_noise(const DenseWeights& layer, const Rows& in, const Group& group,
                              float* room) {
  const int inputs = padded(layer.inputs);
  draw_normal(group.source, uint32_t(layer.outputs) * layer.inputs, group.noise);
  transform(group.noise,
            [&](Floats draws, int at) { return draws * sqrt(load(layer.bias_variance + at)); });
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
        row_of(group.noise, row)[output] += sum_of(sum);
      }
    }
  }
}

inline bool run_float_group(const DenseWeights& layer, const Rows& all_inputs, const Group& group,
                            const Scratch& scratch, int threads) {
  const Rows in = group.part_of(all_inputs), noise = group.noise, variance = group.variance;
  const Rows squares = group.part_like(all_inputs, scratch.square_codes);
  uint64_t* masks = scratch.masks + group.first * blocks_in(in.width);
  const auto mean = [bias = layer.bias_mean](Floats sum, int at) { return sum + load(bias + at); };

  const Product<FloatArithmetic> products[] = {{{}, in.data, layer.mean, group.out.data},
                                               {{}, squares.data, layer.variance, variance.data}};
  if (layer.variance) square_rows(in, squares.data);
  multiply_floats(in, group.out, masks, products, layer.variance ? 2 : 1, threads);
  if (layer.drawn_std) {
    draw_weight_noise(layer, in, group, squares.data);
    return write_outputs(layer, group.out, [=](Floats sum, int row, int at) {
      return mean(sum, at) + load(row_of(noise, row) + at);
    });
  }
  if (layer.variance) {
    return write_draws(layer, group, mean,
                       [=](int row, int at) { return load(row_of(variance, row) + at); });
  }
  if (layer.noisy) return write_draws(layer, group, mean, [](int, int) { return Floats{}; });
  return write_outputs(layer, group.out, [=](Floats sum, int, int at) { return mean(sum, at); });
}

inline void dense(const DenseWeights& layer, const Rows& in, Noise noise, const Rows& out,
                  Context& context) {
  if (layer.sampled && context.allow_reduced && try_reduced(layer, in, noise, out, context)) {
    context.used_reduced = true;
    return;
  }
  // A lone row is shared out by tiles of outputs instead.
  const double weights = double(layer.inputs) * layer.outputs;
  const int tile_threads = in.count == 1 ? threads_for(4 * weights, context.threads) : 1;
  const double cost = layer.drawn_std ? 16 * weights : layer.variance ? weights : weights / 2;
  for_each_group(out, noise, cost, context, [&](const Group& group) {
    return run_float_group(layer, in, group, context.scratch, tile_threads);
  });
}

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
