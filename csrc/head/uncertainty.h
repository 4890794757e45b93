// Softmax, predictive entropy and mutual information, in nats.
#pragma once

#include "head/kernels.h"

namespace edgebayes::head {

// Where the results for a batch go: (rows, classes), (rows) and (rows).
struct Summaries {
  float *probabilities, *entropy, *mutual_information;
};

// Summarises the passes for one input, a chunk at a time.
class Tally {
 public:
  // `totals` has room for the padded classes.
  Tally(const Kernels& kernels, int classes, double* totals);

  void add(const Rows& probabilities);
  // These overwrite the logits.
  void add_logits(const Rows& logits);
  void add_logits(const Planes& logits);
  // `room` is scratch for one padded row.
  void write(const Summaries& out, size_t row, float* room) const;

 private:
  const Kernels& kernels_;
  int classes_;
  double* totals_;
  double entropies_ = 0;
  int passes_ = 0;
};

// These take contiguous arrays: (rows, classes), and (rows, samples, classes).
void softmax(const float* logits, size_t rows, int classes, float* probabilities);
void summarise(const float* probabilities, size_t rows, int samples, int classes,
               const Summaries& out);

}  // namespace edgebayes::head
