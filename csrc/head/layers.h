// The description of a head. Arrays are borrowed, and only until the engine is built.
#pragma once

#include <variant>

#include "head/kernels.h"

namespace edgebayes::head {

// Weights are (outputs, inputs). A null standard deviation makes that parameter a point value.
struct Dense {
  int inputs, outputs;
  const float *weight_mean, *bias_mean, *weight_std, *bias_std;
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

using Layer = std::variant<Dense, Activation, Dropout, Affine>;

struct Sampling {
  int samples;
  bool draw_weights;
  float temperature;
  int threads;
};

}  // namespace edgebayes::head
