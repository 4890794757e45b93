// The last step of a dense layer: bias, noise and ReLU, on groups of rows that threads share out.
#pragma once

#include "head/kernels/noise.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

// Consecutive rows of a layer's output, with the parts of the scratch memory that are theirs.
struct Group {
  int first;
  Rows out, noise, variance;
  Noise source;

  Rows part_of(const Rows& rows) const {
    return {row_of(rows, first), rows.stride, out.count, rows.width};
  }
  // A scratch matrix laid out as `rows`.
  Rows part_like(const Rows& rows, float* data) const {
    return part_of({data, rows.stride, rows.count, rows.width});
  }
};

// `body(group)` returns whether its outputs are finite. A row's result does not depend on its
// group, so neither does it on the number of threads.
template <class Body>
void for_each_group(const Rows& out, Noise noise, double bytes_per_row, Context& context,
                    const Body& body) {
  const int threads = threads_for(bytes_per_row * out.count, context.threads);
  const int size = threads == 1 ? out.count : 4 * ((out.count + 4 * threads - 1) / (4 * threads));
  parallel_for((out.count + size - 1) / size, threads, [&](int index, int) {
    Group group;
    group.first = index * size;
    group.out.count = least(size, out.count - group.first);
    group.out = group.part_of(out);
    group.noise = group.part_like(out, context.scratch.noise);
    group.variance = group.part_like(out, context.scratch.variance);
    group.source = {noise.key, noise.first_sample + group.first};
    if (!body(group)) __atomic_store_n(&context.overflowed, true, __ATOMIC_RELAXED);
  });
}

// Stores `value(stored, row, column)` in each vector of the rows; returns whether all were finite.
template <class Value>
inline bool write_outputs(const DenseWeights& layer, const Rows out, const Value value) {
  const Floats floor = splat(layer.rectify ? 0.f : -__builtin_inff());
  const int width = padded(out.width);
  FiniteCheck check;
  for (int row = 0; row < out.count; ++row) {
    float* values = row_of(out, row);
    for (int column = 0; column < width; column += kLanes) {
      store(values + column, max(floor, check(value(load(values + column), row, column))));
    }
  }
  return check.passed();
}

// Local reparameterisation, given `mean(stored, column)` and the weights' `variance(row, column)`.
template <class Mean, class Variance>
inline bool write_draws(const DenseWeights& layer, const Group& group, Mean mean,
                        Variance variance) {
  draw_normal(group.source, 0, group.noise);
  const Rows noise = group.noise;
  const float* bias_variance = layer.bias_variance;
  return write_outputs(layer, group.out, [=](Floats stored, int row, int column) {
    const Floats std = sqrt(variance(row, column) + load(bias_variance + column));
    return mean(stored, column) + std * load(row_of(noise, row) + column);
  });
}

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
