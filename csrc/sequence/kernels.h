// The kernels of the conditional-dependence HMM.
//
// A lag z_t follows a first-order chain, and the state x_t follows transitions[z_t] from the state
// z_t frames back. The second frame can only have lag 1; after that, a lag that reaches before the
// first frame has no weight. Lags are stored from 0. NaN in a frame is a missing value.
#pragma once

#include <cstddef>
#include <cstdint>

#include "simd/level.h"

namespace edgebayes::sequence {

// Parameters come in tiles of 64 bytes, whose lanes belong to different Gaussians or models.
template <class Real>
inline constexpr size_t kTileLanes = 64 / sizeof(Real);
inline constexpr size_t kMaxLags = 8;
inline constexpr size_t kFewModels = 8;

struct Shape {
  // Throws std::invalid_argument for sizes out of range.
  Shape(size_t lag_count, size_t state_count, size_t mixture_count, size_t feature_count,
        bool full);

  size_t lags, states, mixtures, features;
  bool full_covariance;

  // The number of ways to fill the last `lags` frames with states.
  size_t histories;

  // A Gaussian's rows are its log weight and the log normaliser of a complete frame; then
  //   diagonal: for each feature, s = sqrt(precision / 2), -mean * s and its own log normaliser;
  //   full: the mean, and the lower triangle of precision / 2, row by row.
  size_t gaussian_rows;

  // A chain's rows are initial[states], transitions[lags][states][states] and
  // lag_transitions[lags][lags].
  size_t chain_rows;

  // A forward message that has already stepped the lag chain: every history for the longest lag,
  // and histories without their oldest state for each of the others. Then its total.
  size_t message_rows;

  // Weighted sums over frames: the weight; then
  //   diagonal: for each feature, the weight where it is observed; sum of x; sum of x^2;
  //   full: the weight of frames that are not empty; sum of x; sum of x x^T.
  size_t moment_rows;
};

// Sequences laid end to end: sequence i is frames offsets[i] to offsets[i + 1].
template <class Real>
struct Sequences {
  const Real* frames;
  const int64_t* offsets;
  size_t count;
};

// Many models of one shape, one to a lane. Few models would leave most lanes idle, so then their
// Gaussians fill the lanes of successive tiles in the order [states][mixtures][models].
struct Bank {
  Shape shape;
  size_t models;
  const float* gaussians;  // [tiles * states * mixtures][gaussian_rows][lanes]
  const float* chains;     // [tiles][chain_rows][lanes]
};

// One model, with a state to a lane.
struct Model {
  Shape shape;
  const double* gaussians;  // [mixtures][tiles][gaussian_rows][lanes]
  const double* chain;      // [chain_rows]
};

// What forward-backward adds to. The posteriors are written, unless they are null.
struct Expectations {
  double* chain_counts;      // [chain_rows]
  double* moments;           // [states][mixtures][moment_rows]
  double* state_posteriors;  // [frames][states]
  double* lag_posteriors;    // [frames][lags]
};

struct Kernels {
  // Writes the log-likelihoods [sequences][models].
  void (*score)(const Bank&, const Sequences<float>&, double* log_likelihoods);
  // Takes a message [tiles][message_rows][lanes] that has seen `age` frames through `count` more,
  // and adds to the log-likelihoods [models].
  void (*advance)(const Bank&, const float* frames, size_t count, size_t age, float* message,
                  double* log_likelihoods);
  // Returns the log-likelihood of all the sequences together.
  double (*forward_backward)(const Model&, const Sequences<double>&, const Expectations&);
};

EDGEBAYES_DECLARE_PER_LEVEL(extern const Kernels kKernels)

}  // namespace edgebayes::sequence
