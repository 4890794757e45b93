// Turns raw frames into what the models see: standardised channels, then how each is moving.
#pragma once

#include "sequence/kernels.h"

namespace edgebayes::sequence {

// A channel's motion is its distance from its own running mean, which forgets over about `span`
// frames and skips missing values. Large motions are compressed to their square root.
struct FrontEnd {
  size_t width, channels, span_count;
  const int64_t* kept;        // [channels]: which of a frame's `width` values are used
  const double* centre;       // [channels], in units of `scale`
  const double* scale;        // [channels]
  const float* spans;         // [span_count]
  const float* motion_scale;  // [span_count][channels]; 0 leaves a motion as it is
};

struct Derived {
  float* features;   // [frames][1 + span_count][channels]
  int64_t* tallies;  // [sequences][3]: observed values, frames with any, and values that changed
  // [2 + 2 * span_count][channels]: the past of the first sequence, or zeros if it has none.
  // It is left holding the past of the last.
  double* memory;
};

void derive_features(const FrontEnd&, const Sequences<double>&, const Derived&);

}  // namespace edgebayes::sequence
