#include "sequence/front_end.h"

#include <algorithm>
#include <cmath>

namespace edgebayes::sequence {
namespace {

// In standard deviations. One wild value then neither overflows nor swamps the statistics.
constexpr double kFarthest = 50;
// Less than this is the rounding of earlier steps, not the sensor's doing.
constexpr double kLeastChange = 1e-9;

void standardise(const FrontEnd& front_end, const double* frame, float* out, double* memory,
                 int64_t* tally) {
  double *seen = memory, *latest = memory + front_end.channels;
  int64_t observed = 0, changed = 0;
  for (size_t i = 0; i < front_end.channels; ++i) {
    const double raw = frame[front_end.kept[i]] / front_end.scale[i];
    const double value = raw - front_end.centre[i];
    out[i] = std::clamp(value, -kFarthest, kFarthest);
    if (std::isnan(value)) continue;
    ++observed;
    changed += seen[i] && std::abs(value - latest[i]) > kLeastChange;
    seen[i] = 1;
    latest[i] = value;
  }
  tally[0] += observed;
  tally[1] += observed > 0;
  tally[2] += changed;
}

void follow(size_t channels, double decay, const float* __restrict values,
            const float* __restrict scales, double* __restrict weights, double* __restrict means,
            float* __restrict motions) {
  for (size_t i = 0; i < channels; ++i) {
    const bool observed = !std::isnan(values[i]);
    const double past = weights[i] * decay;
    const double step = (values[i] - means[i]) / (past + 1);
    const float motion = step * past;
    weights[i] = observed ? past + 1 : past;
    means[i] += observed ? step : 0;
    const float scaled = motion / scales[i];
    motions[i] = scales[i] > 0 ? scaled / std::sqrt(2 * std::sqrt(1 + scaled * scaled)) : motion;
  }
}

}  // namespace

void derive_features(const FrontEnd& front_end, const Sequences<double>& sequences,
                     const Derived& out) {
  const simd::FlushSubnormals flush;
  const size_t channels = front_end.channels, spans = front_end.span_count;
  std::fill_n(out.tallies, 3 * sequences.count, 0);
  for (size_t index = 0; index < sequences.count; ++index) {
    if (index > 0) std::fill_n(out.memory, (2 + 2 * spans) * channels, 0);
    for (int64_t frame = sequences.offsets[index]; frame < sequences.offsets[index + 1]; ++frame) {
      float* features = out.features + frame * (1 + spans) * channels;
      standardise(front_end, sequences.frames + frame * front_end.width, features, out.memory,
                  out.tallies + 3 * index);
      for (size_t span = 0; span < spans; ++span) {
        double* weights = out.memory + (2 + 2 * span) * channels;
        follow(channels, 1 - 1.0 / front_end.spans[span], features,
               front_end.motion_scale + span * channels, weights, weights + channels,
               features + (1 + span) * channels);
      }
    }
  }
}

}  // namespace edgebayes::sequence
