#include "head/uncertainty.h"

#include "head/workspace.h"

namespace edgebayes::head {

Tally::Tally(const Kernels& kernels, int classes, double* totals)
    : kernels_(kernels), classes_(classes), totals_(totals) {
  std::fill_n(totals, padded(classes), 0.);
}

void Tally::add(const Rows& probabilities) {
  entropies_ += kernels_.sum_entropies(probabilities, totals_);
  passes_ += probabilities.count;
}

void Tally::add_logits(const Rows& logits) {
  kernels_.softmax(logits);
  add(logits);
}

void Tally::add_logits(const Planes& logits) {
  entropies_ += kernels_.tally_planes(logits, totals_);
  passes_ += logits.count;
}

void Tally::write(const Summaries& out, size_t row, float* room) const {
  const double share = 1. / passes_;
  for (int index = 0; index < padded(classes_); ++index) room[index] = totals_[index] * share;
  const Rows mean = rows_in(room, 1, classes_);
  write_rows(mean, out.probabilities + row * classes_);
  const double entropy = std::max(kernels_.sum_entropies(mean, nullptr), 0.);
  out.entropy[row] = entropy;
  out.mutual_information[row] = std::clamp(entropy - entropies_ * share, 0., entropy);
}

void softmax(const float* logits, size_t rows, int classes, float* probabilities) {
  const simd::FlushSubnormals flush;
  float* room = Workspace::borrow(1, {room_for(std::min<size_t>(rows, kChunk), classes), 0, 0})
                    ->activations[0];
  for (size_t start = 0; start < rows; start += kChunk) {
    const Rows chunk = rows_in(room, std::min<size_t>(rows - start, kChunk), classes);
    read_rows(logits + start * classes, chunk);
    EDGEBAYES_DISPATCH(kKernels).softmax(chunk);
    write_rows(chunk, probabilities + start * classes);
  }
}

void summarise(const float* probabilities, size_t rows, int samples, int classes,
               const Summaries& out) {
  const simd::FlushSubnormals flush;
  const Workspace& workspace = *Workspace::borrow(
      1, {room_for(std::min(samples, kChunk), classes), room_for(1, classes), 0});
  for (size_t row = 0; row < rows; ++row) {
    Tally tally(EDGEBAYES_DISPATCH(kKernels), classes, workspace.totals);
    for (int start = 0; start < samples; start += kChunk) {
      const Rows chunk =
          rows_in(workspace.activations[0], std::min(samples - start, kChunk), classes);
      read_rows(probabilities + (row * samples + start) * classes, chunk);
      tally.add(chunk);
    }
    tally.write(out, row, workspace.activations[0]);
  }
}

}  // namespace edgebayes::head
