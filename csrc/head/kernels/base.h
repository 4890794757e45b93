// The mean and variance of a dense layer's outputs for rows that all samples share.
#pragma once

#include "head/kernels/products.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

// The operands and results of `centre @ mean` and `square @ variance`.
struct Base {
  Rows centre, square, mean, variance;
  Rows spent;  // each unit's squared error, relative to the systematic budget

  Base part(int first, int count) const {
    const auto of = [=](const Rows& rows) { return slice(rows, first, count); };
    return {of(centre), of(square), of(mean), of(variance), of(spent)};
  }
};

// In float32.
inline void multiply_base(const DenseWeights& layer, const Base& base, const Context& context) {
  const int threads = threads_for(4. * layer.inputs * layer.outputs, context.threads);
  multiply_floats(base.centre, layer.mean, layer.read, base.mean, context.scratch.masks, threads);
  if (layer.variance) {
    multiply_floats(base.square, layer.variance, layer.read, base.variance, context.scratch.masks,
                    threads);
  } else {
    transform(base.variance, [](auto...) { return Floats{}; });
  }
}

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
