// A head's passes in plain float64 arithmetic, on the engine's noise.
#pragma once

#include <vector>

#include "head/layers.h"

namespace edgebayes::head {

struct Pass {
  std::vector<double> values;
  double margin = 1;  // how near it came to drawing another winner
};

// The logits of each sample, for one row of features.
std::vector<Pass> exact_passes(const std::vector<Layer>& layers, const std::vector<double>& row,
                               const Sampling& sampling, uint64_t key);

}  // namespace edgebayes::head
