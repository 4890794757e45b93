// Runs the Monte Carlo passes of a head.
#pragma once

#include <vector>

#include "head/plan.h"
#include "head/uncertainty.h"

namespace edgebayes::head {

// Immutable once built, so any number of threads may call it. It keeps the SIMD level that was
// active then. Calls throw std::invalid_argument for features that are not finite or overflow.
class Engine {
 public:
  // A contiguous (rows, features) array. Every row meets the noise that `key` names, in `samples`
  // of the engine's passes from `first_sample` on, which is a multiple of kMostLanes.
  struct Batch {
    const float* features;
    size_t rows;
    uint64_t key;
    int first_sample, samples;
  };

  // The layers' sizes must fit together.
  Engine(int features, const std::vector<Layer>& layers, const Sampling& sampling);

  int features() const { return features_; }
  int classes() const { return plan_.classes; }
  int samples() const { return sampling_.samples; }

  // Writes (rows, samples, classes).
  void logits(const Batch& batch, float* out) const;
  void summarise(const Batch& batch, const Summaries& out) const;

 private:
  class Run;

  // A head without noise needs only one.
  int passes(const Batch& batch) const {
    return plan_.first_noisy < plan_.steps.size() ? batch.samples : 1;
  }

  void draw(const Step& step, Noise source, int samples, float* values) const;
  void keep_draws(uint64_t key);

  template <class Body>
  void for_each_band(const Batch& batch, const Body& body) const;
  [[noreturn]] void refuse(const Batch& batch, size_t row) const;

  const Kernels& kernels_;
  Sampling sampling_;
  int features_;
  Plan plan_;
  float* kept_draws_ = nullptr;  // of every chunk, for the key in `sampling_`
};

}  // namespace edgebayes::head
