// The entry points, compiled once for each instruction set.
#include "sequence/kernels.h"

#include "sequence/forward.h"
#include "sequence/forward_backward.h"

namespace edgebayes::sequence::EDGEBAYES_LEVEL {
namespace {

void score(const Bank& bank, const Sequences<float>& sequences, double* log_likelihoods) {
  const simd::FlushSubnormals flush;
  fill(log_likelihoods, sequences.count * bank.models, 0.0);
  Forward forward(bank);
  for (size_t first = 0; first < bank.models; first += kWidth<float>) {
    forward.select(first);
    for (size_t index = 0; index < sequences.count; ++index) {
      const size_t begin = sequences.offsets[index], end = sequences.offsets[index + 1];
      forward.run(sequences.frames + begin * bank.shape.features, end - begin, 0,
                  log_likelihoods + index * bank.models);
    }
  }
}

void advance(const Bank& bank, const float* frames, size_t count, size_t age, float* message,
             double* log_likelihoods) {
  const simd::FlushSubnormals flush;
  Forward forward(bank);
  for (size_t first = 0; first < bank.models; first += kWidth<float>) {
    forward.select(first);
    forward.load_message(message);
    forward.run(frames, count, age, log_likelihoods);
    forward.store_message(message);
  }
}

double forward_backward(const Model& model, const Sequences<double>& sequences,
                        const Expectations& out) {
  const simd::FlushSubnormals flush;
  const int64_t* offsets = sequences.offsets;
  int64_t longest = 0;
  for (size_t i = 0; i < sequences.count; ++i) {
    longest = greater(longest, offsets[i + 1] - offsets[i]);
  }
  ForwardBackward pass(model, out, longest);
  double log_likelihood = 0;
  for (size_t i = 0; i < sequences.count; ++i) {
    log_likelihood += pass.run(sequences.frames, offsets[i], offsets[i + 1]);
  }
  pass.finish();
  return log_likelihood;
}

}  // namespace

const Kernels kKernels{score, advance, forward_backward};

}  // namespace edgebayes::sequence::EDGEBAYES_LEVEL
