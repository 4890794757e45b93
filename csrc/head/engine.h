// Runs the Monte Carlo passes of a head.
#pragma once

#include <vector>

#include "head/layers.h"
#include "head/uncertainty.h"
#include "head/workspace.h"

namespace edgebayes::head {

// Immutable once built, so any number of threads may call it. It keeps the SIMD level that was
// active then. Calls throw std::invalid_argument for features that are not finite or overflow.
class Engine {
 public:
  // A contiguous (rows, features) array. Every row meets the noise that `key` names.
  struct Batch {
    const float* features;
    size_t rows;
    uint64_t key;
  };

  // The layers' sizes must fit together.
  Engine(int features, const std::vector<Layer>& layers, const Sampling& sampling);

  int features() const { return features_; }
  int classes() const { return classes_; }
  int samples() const { return sampling_.samples; }

  // Writes (rows, samples, classes).
  void logits(const Batch& batch, float* out) const;
  void summarise(const Batch& batch, const Summaries& out) const;

 private:
  // A layer in the form that the kernels take.
  using Step = std::variant<DenseWeights, Activation, Dropout, Affine>;
  class Run;

  // A head without noise needs only one.
  int passes() const { return first_noisy_ < steps_.size() ? samples() : 1; }

  template <class Body>
  void for_each_band(const Batch& batch, const Body& body) const;
  [[noreturn]] void refuse(const Batch& batch, size_t row) const;

  const Kernels& kernels_;
  Sampling sampling_;
  Arena arena_;
  std::vector<Step> steps_;
  std::vector<size_t> draws_at_{0};  // where each step's draws start in the workspace, and the end
  size_t first_noisy_;               // the steps before it run once for all samples
  int features_, classes_, widest_, widest_sampled_ = 1, chunk_;
  double bytes_per_row_ = 0;
};

}  // namespace edgebayes::head
