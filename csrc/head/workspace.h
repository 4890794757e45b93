// Each calling thread's temporary memory. It grows to the largest head seen, and is then reused.
#pragma once

#include <algorithm>

#include "head/buffer.h"

namespace edgebayes::head {

// Samples go through the head in chunks of at most this many, which stay in the cache.
constexpr int kChunk = 64;

class Workspace {
 public:
  float *activations[2], *shared[2], *shared_std;
  double* totals;
  Scratch scratch;

  // The calling thread's workspaces: at least `count`, each fit for matrices of (rows, columns)
  // and for single rows of `width`.
  static Workspace* borrow(int count, int rows, int columns, int width) {
    thread_local std::vector<Workspace> workspaces;
    if (workspaces.size() < size_t(count)) workspaces.resize(count);
    for (int index = 0; index < count; ++index) workspaces[index].reserve(rows, columns, width);
    return workspaces.data();
  }

 private:
  void reserve(int rows, int columns, int width) {
    const size_t values =
        std::max<size_t>(size_t(rows + rows % 2) * (padded(columns) + 16), padded(width));
    if (values <= values_ && width <= width_) return;
    Workspace larger;
    larger.allocate(std::max(values, values_), std::max(width, width_));
    *this = std::move(larger);
  }

  void allocate(size_t values, int width) {
    values_ = values;
    width_ = width;
    for (float** matrix : {&activations[0], &activations[1], &scratch.noise, &scratch.variance,
                           &scratch.codes, &scratch.square_codes}) {
      *matrix = arena_.allocate<float>(values);
    }
    for (float** row : {&shared[0], &shared[1], &shared_std, &scratch.centre, &scratch.square,
                        &scratch.base_mean, &scratch.base_variance, &scratch.spent}) {
      *row = arena_.per_unit(width);
    }
    for (float** steps : {&scratch.centre_step, &scratch.factor_step, &scratch.deviation_step,
                          &scratch.square_step, &scratch.deviation_scale, &scratch.square_scale}) {
      *steps = arena_.allocate<float>(blocks_in(width));
    }
    totals = arena_.allocate<double>(padded(width));
    scratch.masks = arena_.allocate<uint64_t>(values / kBlock + kChunk);
    scratch.sample_scale = arena_.allocate<float>(kChunk);
    for (int16_t** codes :
         {&scratch.centre_codes, &scratch.remainder_codes, &scratch.factor_codes}) {
      *codes = arena_.allocate<int16_t>(padded(width));
    }
  }

  Arena arena_;
  size_t values_ = 0;
  int width_ = 0;
};

}  // namespace edgebayes::head
