// Decides how each layer of a head runs, and how much memory that takes.
#pragma once

#include <vector>

#include "head/layers.h"
#include "head/workspace.h"

namespace edgebayes::head {

// A layer in the form that the kernels take.
struct Step {
  std::variant<DenseWeights, SparseWeights, ConvolutionWeights, MaxPool, Winners, Activation,
               Dropout, Affine>
      layer;
  int width = 0;           // of its output
  bool in_planes = false;  // the layout of its output and its draws
  bool fused = false;      // a neighbour does its work: the step before a ReLU, or a sparse one
  int draws = 0;           // for each sample
  size_t draws_at = 0;     // where they start among those of a chunk
};

struct Plan {
  // The layers' sizes must fit together. Throws std::invalid_argument if a pass draws too much.
  Plan(int features, const std::vector<Layer>& layers, const Sampling& sampling,
       const Kernels& kernels);

  // What a band of this many rows takes.
  Needs needs(size_t rows) const;

  Arena arena;
  std::vector<Step> steps;
  size_t first_noisy;  // the steps before it run once for all samples
  int classes;
  int chunk;  // samples at a time
  bool uses_planes = false;
  size_t draws = 0;  // of all steps for one chunk, with their padding
  double bytes_per_row = 0;
  // The most values in a row and in a plane, before the noise and after it.
  int widest_shared, widest_sampled = 1, widest_shared_planes = 0, widest_planes = 0;
  int widest_dense = 1, widest_sparse = 0;  // of the layers that need scratch

 private:
  void fuse_into_sparse();
  void share_out_memory(int samples);
};

}  // namespace edgebayes::head
