// The last step of a dense layer: bias, noise and ReLU, on groups of rows that threads share out.
#pragma once

#include "head/kernels/common.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

// Consecutive rows of a layer's output, with their draws.
struct Group {
  int first;
  Rows out, noise;
  Noise source;

  Rows part_of(const Rows& rows) const { return slice(rows, first, out.count); }
};

// `body(group)` returns whether its outputs are finite. A row's result does not depend on its
// group, so neither does it on the number of threads.
template <class Body>
void for_each_group(const Rows& out, Draws draws, double bytes_per_row, Context& context,
                    const Body& body) {
  const int threads = threads_for(bytes_per_row * out.count, context.threads);
  const int size = threads == 1 ? out.count : 4 * ((out.count + 4 * threads - 1) / (4 * threads));
  parallel_for((out.count + size - 1) / size, threads, [&](int index, int) {
    const int first = index * size, count = least(size, out.count - first);
    const auto part = [&](float* data) { return slice(like(out, data), first, count); };
    const Noise source{draws.source.key, draws.source.first_sample + first};
    const Group group{first, part(out.data), part(draws.values), source};
    if (!body(group)) __atomic_store_n(&context.overflowed, true, __ATOMIC_RELAXED);
  });
}

// Stores `value(stored, row, column)` in each vector of the rows; returns whether all were finite.
template <class Value>
inline bool write_outputs(const DenseWeights& layer, const Rows out, const Value value) {
  const Floats floor = floor_for(layer.rectify);
  FiniteCheck check;
  transform(out, [=, &check](Floats stored, int row, int column) {
    return max(floor, check(value(stored, row, column)));
  });
  return check.passed();
}

// Local reparameterisation, given `mean(stored, row, column)` and the weights' `variance(row,
// column)`.
template <bool kExact = false, class Mean, class Variance>
inline bool write_draws(const DenseWeights& layer, const Group& group, Mean mean,
                        Variance variance) {
  const Rows noise = group.noise;
  const float* bias_variance = layer.bias_variance;
  return write_outputs(layer, group.out, [=](Floats stored, int row, int column) {
    const Floats total = variance(row, column) + load(bias_variance + column);
    const Floats std = kExact ? sqrt(total) : rough_sqrt(total);
    return mean(stored, row, column) + std * load(row_of(noise, row) + column);
  });
}

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
