// Each calling thread's temporary memory. It grows to the largest head seen, and is then reused.
#pragma once

#include <algorithm>

#include "head/buffer.h"

namespace edgebayes::head {

// What a workspace must hold, in values.
struct Needs {
  size_t chunk;       // a layer's activations for a chunk of samples
  size_t band;        // a layer's activations for a band of inputs
  size_t draws;       // the draws of all layers for a chunk
  size_t dense = 0;   // a dense layer's intermediate results for a chunk
  size_t planes = 0;  // a layer's activations, in planes
  size_t sparse = 0;  // the operands and sums of a sparse product
};

// The size of a matrix that is no wider than `width`, with room for an even number of rows.
inline size_t room_for(int rows, int width) {
  return size_t(rows + rows % 2) * (padded(width) + 16);
}

inline size_t room_for_planes(int samples, int width) {
  return room_for((samples + kMostLanes - 1) / kMostLanes * kMostLanes, width);
}

class Workspace {
 public:
  float *activations[2], *shared[2], *shared_std, *draws, *planes[2];
  double* totals;
  Scratch scratch;

  // At least `count` of the calling thread's workspaces.
  static Workspace* borrow(int count, const Needs& needs) {
    thread_local std::vector<Workspace> workspaces;
    if (workspaces.size() < size_t(count)) workspaces.resize(count);
    for (int index = 0; index < count; ++index) workspaces[index].reserve(needs);
    return workspaces.data();
  }

 private:
  void reserve(const Needs& needs) {
    if (needs.chunk <= size_.chunk && needs.band <= size_.band && needs.draws <= size_.draws &&
        needs.dense <= size_.dense && needs.planes <= size_.planes &&
        needs.sparse <= size_.sparse) {
      return;
    }
    Workspace larger;
    larger.allocate({std::max(needs.chunk, size_.chunk), std::max(needs.band, size_.band),
                     std::max(needs.draws, size_.draws), std::max(needs.dense, size_.dense),
                     std::max(needs.planes, size_.planes), std::max(needs.sparse, size_.sparse)});
    *this = std::move(larger);
  }

  template <class... Value>
  void allocate_each(size_t count, Value*&... arrays) {
    ((arrays = arena_.allocate<Value>(count)), ...);
  }

  void allocate(const Needs& size) {
    size_ = size;
    const size_t blocks = std::max(size.chunk, size.band) / kBlock + std::max(kChunk, kBand);
    allocate_each(size.chunk, activations[0], activations[1]);
    allocate_each(size.dense, scratch.codes, scratch.centre, scratch.base_mean,
                  scratch.base_variance);
    allocate_each(2 * size.dense, scratch.products);
    allocate_each(size.band, shared[0], shared[1], shared_std, totals, scratch.square,
                  scratch.spent, scratch.centre_codes, scratch.remainder_codes,
                  scratch.factor_codes);
    allocate_each(blocks, scratch.masks, scratch.centre_step, scratch.factor_step,
                  scratch.deviation_step, scratch.square_step, scratch.deviation_scale,
                  scratch.square_scale);
    allocate_each(size.draws, draws);
    allocate_each(size.planes, planes[0], planes[1]);
    allocate_each(size.sparse, scratch.sparse);
    allocate_each(kChunk, scratch.sample_scale);
  }

  Arena arena_;
  Needs size_{};
};

}  // namespace edgebayes::head
