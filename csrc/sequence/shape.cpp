#include <cmath>
#include <stdexcept>

#include "sequence/kernels.h"

namespace edgebayes::sequence {

Shape::Shape(size_t lag_count, size_t state_count, size_t mixture_count, size_t feature_count,
             bool full)
    : lags(lag_count),
      states(state_count),
      mixtures(mixture_count),
      features(feature_count),
      full_covariance(full) {
  for (size_t size : {lags, states, mixtures, features}) {
    if (size < 1 || size > 1 << 16) throw std::invalid_argument("a size is out of range");
  }
  if (lags > kMaxLags || std::pow(states, lags) > 1 << 24) {
    throw std::invalid_argument("there are too many lags for this many states");
  }
  histories = std::lround(std::pow(states, lags));
  gaussian_rows = 2 + (full ? features + features * (features + 1) / 2 : 3 * features);
  chain_rows = states + lags * states * states + lags * lags;
  message_rows = histories + (lags - 1) * histories / states + 1;
  moment_rows = 1 + (full ? 1 + features + features * features : 3 * features);
}

}  // namespace edgebayes::sequence
