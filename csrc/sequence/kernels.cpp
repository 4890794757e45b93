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
      for (size_t frame = begin; frame < end; frame += Forward::kBlock) {
        forward.observe(sequences.frames + frame * bank.shape.features,
                        lesser(Forward::kBlock, end - frame));
        forward.consume(frame - begin, log_likelihoods + index * bank.models);
      }
    }
  }
}

void advance(const Bank& bank, const float* frames, size_t count, const Passes& passes,
             double* log_likelihoods) {
  const simd::FlushSubnormals flush;
  constexpr size_t kTile = kTileLanes<float>;
  const size_t pass_size = (bank.models + kTile - 1) / kTile * kTile * bank.shape.message_rows;
  Forward forward(bank);
  for (size_t first = 0; first < bank.models; first += kWidth<float>) {
    forward.select(first);
    for (size_t frame = 0; frame < count; frame += Forward::kBlock) {
      forward.observe(frames + frame * bank.shape.features, lesser(Forward::kBlock, count - frame));
      for (size_t pass = 0; pass < passes.count; ++pass) {
        if (passes.ages[pass] < 0) continue;
        forward.load_message(passes.messages + pass * pass_size);
        forward.consume(passes.ages[pass] + frame, log_likelihoods + pass * bank.models);
        forward.store_message(passes.messages + pass * pass_size);
      }
    }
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
