// The moments of a sparse layer for one row: only inputs that are not zero, and only their links.
#pragma once

#include "head/kernels/products.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

// Each input has its own number of links, and a loop over them would end on a mispredicted branch.
// So the bundles of links are listed first, a vector at a time, and then run in one loop.
class BundleQueue {
 public:
  static constexpr int kCapacity = 512;
  struct Entries {
    uint32_t bundles[kCapacity];
    float factors[2 * kCapacity];  // the input's value and its square
  };

  BundleQueue(const ScatteredWeights& weights, Entries& entries, float* sums)
      : weights_(weights), entries_(entries), sums_(sums) {}

  void add(int input, float value) {
    const Floats factors = zip<0>(splat(value), splat(value * value));
    const int end = weights_.starts[input + 1];
    int first = weights_.starts[input];
    do {
      if (count_ > kCapacity - kLanes) run();
      store(entries_.bundles + count_, lane_indices() + first);
      store(entries_.factors + 2 * count_, factors);
      store(entries_.factors + 2 * count_ + kLanes, factors);
      count_ += least(kLanes, end - first);
    } while ((first += kLanes) < end);
  }

  void run() {
    using Moments = float __attribute__((vector_size(sizeof(Link))));
    for (int at = 0; at < count_; ++at) {
      const Floats factors = repeat_two(entries_.factors + 2 * at);
      const size_t first = size_t{entries_.bundles[at]} * kBundle;
      Floats products[kBundle * sizeof(Link) / kVectorBytes];
      unrolled<sizeof products / kVectorBytes>([&](int vector) {
        products[vector] = factors * load(weights_.links + first + vector * kLanes / 4);
      });
      const uint16_t* targets = opaque(weights_.targets + first);
      unrolled<kBundle>([&](int link) {
        float* sum = sums_ + 2 * size_t{targets[link]};
        store(sum,
              load<Moments>(sum) + load<Moments>(reinterpret_cast<const Link*>(products) + link));
      });
    }
    count_ = 0;
  }

 private:
  const ScatteredWeights weights_;
  Entries& entries_;  // apart from the rest, which can then stay in registers
  float* sums_;
  int count_ = 0;
};

// Writes the means and variances of `outputs` units, without their biases.
[[gnu::flatten]] inline void multiply_scattered(const DenseWeights& layer, const float* in,
                                                float* mean, float* variance,
                                                const Scratch& scratch) {
  const int outputs = padded(layer.outputs);
  float* sums = scratch.sparse;
  __builtin_memset(sums, 0, (2 * outputs + 4 * kBundle) * sizeof(float));
  scan_row(in, layer.inputs, scratch.masks, [](auto...) {});
  BundleQueue::Entries entries;
  BundleQueue queue(*layer.scattered, entries, sums);
  for (int block = 0; block < blocks_in(layer.inputs); ++block) {
    for (uint64_t mask = scratch.masks[block] & layer.read[block]; mask; mask &= mask - 1) {
      const int input = block * kBlock + __builtin_ctzll(mask);
      queue.add(input, in[input]);
    }
  }
  queue.run();
  for (int at = 0; at < outputs; at += kLanes) {
    const Floats low = load(sums + 2 * at), high = load(sums + 2 * at + kLanes);
    store(mean + at, unzip<0>(low, high));
    store(variance + at, unzip<1>(low, high));
  }
}

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
