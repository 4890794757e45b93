// A dense layer on a single row, in float32.
#pragma once

#include "head/kernels/products.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

// Writes `centre @ mean` and `square @ variance` to the scratch's base.
inline void multiply_base(const DenseWeights& layer, float* centre, float* square,
                          const Context& context) {
  const Scratch& scratch = context.scratch;
  const int threads = threads_for(4. * layer.inputs * layer.outputs, context.threads);
  const auto product = [&](float* in, const float* weights, float* out) {
    const Product<FloatArithmetic> one{{}, in, weights, out};
    multiply_floats({in, 0, 1, layer.inputs}, {out, 0, 1, layer.outputs}, scratch.masks, &one, 1,
                    threads);
  };
  product(centre, layer.mean, scratch.base_mean);
  if (layer.variance) {
    product(square, layer.variance, scratch.base_variance);
  } else {
    __builtin_memset(scratch.base_variance, 0, padded(layer.outputs) * sizeof(float));
  }
}

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
