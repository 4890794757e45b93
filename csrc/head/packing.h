// Lays out a dense layer's weights as the kernels read them.
#pragma once

#include <optional>

#include "head/buffer.h"
#include "head/layers.h"

namespace edgebayes::head {

// Where in the head a layer stands, which decides the forms that its weights are needed in.
struct Placement {
  bool draw_weights;
  bool shared_input;  // no noise comes before it
  bool independent_inputs;
  std::optional<Budget> budget;  // none if it must run in float32
};

DenseWeights pack(const Dense& layer, const Placement& placement, int lanes, Arena& arena);

}  // namespace edgebayes::head
