// Finds the weights that are zero for certain, and lays out the others for the kernels on planes.
#pragma once

#include <vector>

#include "head/buffer.h"
#include "head/layers.h"

namespace edgebayes::head {

// Sparse layers number their outputs in 16 bits.
constexpr int kWidestSparse = 1 << 15;

// Which weights of a dense layer are left.
struct Pattern {
  std::vector<int> read;  // the inputs that some output reads
  size_t links = 0;       // the inputs that each pair of outputs reads, in total

  explicit Pattern(const Dense& layer);
};

SparseWeights pack_sparse(const Dense& layer, const Pattern& pattern, Arena& arena);
const ScatteredWeights* pack_scattered(const Dense& layer, Arena& arena);
ConvolutionWeights pack_convolution(const Convolution& layer, Arena& arena);

}  // namespace edgebayes::head
