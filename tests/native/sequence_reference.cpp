#include "sequence_reference.h"

#include <algorithm>
#include <map>

namespace edgebayes::sequence {
namespace {

constexpr double kTwoPi = 6.283185307179586;

// Integrates one value out of exp(-x' precision x / 2), and returns the logarithm of the factor.
double integrate_out(Values& precision, size_t size, size_t value) {
  const Values row(&precision[value * size], &precision[value * size] + size);
  for (size_t at = 0; at < size * size; ++at) {
    precision[at] -= row[at / size] * row[at % size] / row[value];
  }
  return std::log(kTwoPi / row[value]) / 2;
}

}  // namespace

Gaussian::Gaussian(const Shape& shape, Random& random)
    : rows{std::log(random.uniform(0.1, 1)), 0}, precision_(shape.features * shape.features) {
  const size_t size = shape.features;
  for (size_t i = 0; i < size; ++i) {
    mean_.push_back(random.centred());
    precision_[i * size + i] = random.uniform(1, 2);
    for (size_t j = 0; shape.full_covariance && j < i; ++j) {
      precision_[i * size + j] = precision_[j * size + i] = random.uniform(-1, 1) / size;
    }
  }
  if (shape.full_covariance) rows.insert(rows.end(), mean_.begin(), mean_.end());
  Values rest = precision_;
  for (size_t i = 0; i < size; ++i) {
    const double own = -integrate_out(rest, size, i),
                 scale = std::sqrt(precision_[i * size + i] / 2);
    rows[1] += own;
    if (shape.full_covariance) {
      for (size_t j = 0; j <= i; ++j) rows.push_back(precision_[i * size + j] / 2);
    } else {
      rows.insert(rows.end(), {scale, -mean_[i] * scale, own});
    }
  }
}

double Gaussian::weighted_density(const double* frame) const {
  const size_t size = mean_.size();
  Values precision = precision_, offset(size);
  double logarithm = rows[0] + rows[1];
  for (size_t i = 0; i < size; ++i) {
    if (std::isnan(frame[i])) {
      logarithm += integrate_out(precision, size, i);
    } else {
      offset[i] = frame[i] - mean_[i];
    }
  }
  for (size_t at = 0; at < size * size; ++at) {
    logarithm -= offset[at / size] * precision[at] * offset[at % size] / 2;
  }
  return std::exp(logarithm);
}

Hmm::Hmm(const Shape& its_shape, Random& random) : shape(its_shape), chain(shape.chain_rows) {
  while (gaussians.size() < shape.states * shape.mixtures) gaussians.emplace_back(shape, random);
  for (double& probability : chain) probability = random.uniform(0.1, 1) / shape.states;
}

double Hmm::log_likelihood(const double* frames, size_t count, const Filter& allowed) const {
  const size_t states = shape.states, lags = shape.lags;
  const double *transitions = &chain[states], *switches = transitions + lags * states * states;
  // The latest lag, and the latest states as the digits of a number, newest last.
  using Past = std::pair<size_t, size_t>;
  std::map<Past, double> paths{{{0, 0}, 1}};
  double sum = 0;
  for (size_t time = 0; time < count; ++time) {
    Values densities(states);
    for (size_t at = 0; at < gaussians.size(); ++at) {
      densities[at / shape.mixtures] +=
          gaussians[at].weighted_density(frames + time * shape.features);
    }
    std::map<Past, double> longer;
    double total = 0;
    for (const auto& [past, weight] : paths) {
      size_t digits = past.second;
      for (size_t lag = 0; lag < std::clamp<size_t>(time, 1, lags); ++lag, digits /= states) {
        const double* row =
            time ? transitions + (lag * states + digits % states) * states : &chain[0];
        const double switching = time > 1 ? switches[past.first * lags + lag] : 1;
        for (size_t state = 0; state < states; ++state) {
          if (allowed && !allowed(time, state, lag)) continue;
          const double next = weight * switching * row[state] * densities[state];
          longer[{lag, (past.second * states + state) % shape.histories}] += next;
          total += next;
        }
      }
    }
    for (auto& path : longer) path.second /= total;
    paths = longer;
    sum += std::log(total);
  }
  return sum;
}

}  // namespace edgebayes::sequence
