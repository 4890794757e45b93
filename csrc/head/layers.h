// The description of a head. Arrays are borrowed, and only until the engine is built.
#pragma once

#include <algorithm>
#include <optional>
#include <variant>

#include "head/kernels.h"

namespace edgebayes::head {

// Weights are (outputs, inputs). A null standard deviation makes that parameter a point value.
struct Dense {
  int inputs, outputs;
  const float *weight_mean, *bias_mean, *weight_std, *bias_std;
};

// Each row of `kernels` is one output's (channels, height, width).
struct Convolution {
  Window window;
  Dense kernels;
};

struct Activation {
  Function function;
  float slope;
};

struct Dropout {
  double rate;
};

struct Affine {
  const float *scale, *shift;
};

using Layer = std::variant<Dense, Convolution, MaxPool, Winners, Activation, Dropout, Affine>;

inline bool any_positive(const float* values, size_t count) {
  return values && std::any_of(values, values + count, [](float value) { return value > 0; });
}

inline bool has_noisy_weights(const Dense& layer) {
  return any_positive(layer.weight_std, size_t(layer.outputs) * layer.inputs);
}

inline bool is_noisy(const Layer& layer) {
  if (const auto* dense = std::get_if<Dense>(&layer)) {
    return has_noisy_weights(*dense) || any_positive(dense->bias_std, dense->outputs);
  }
  if (const auto* it = std::get_if<Convolution>(&layer)) return is_noisy(it->kernels);
  if (const auto* it = std::get_if<Dropout>(&layer)) return it->rate > 0;
  return std::holds_alternative<Winners>(layer);
}

struct Sampling {
  int samples;
  bool draw_weights;
  float temperature;
  int threads;
  std::optional<uint64_t> key;  // the one that all calls will bring, if that is known
};

}  // namespace edgebayes::head
