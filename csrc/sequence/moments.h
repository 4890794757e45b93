// The sufficient statistics of one Gaussian, from frames that may have gaps.
#pragma once

#include "sequence/emission.h"

namespace edgebayes::sequence::EDGEBAYES_LEVEL {

class Moments {
  static constexpr size_t kTile = kTileLanes<double>;

 public:
  explicit Moments(const Shape& shape)
      : features_(shape.features),
        full_(shape.full_covariance),
        values_(features_),
        observed_(features_),
        missing_(features_),
        side_(features_),
        matrix_(full_ ? triangle(features_, 0) : 0),
        inverse_(full_ ? triangle(features_, 0) : 0) {}

  void read(const double* frame) {
    gaps_ = 0;
    for (size_t feature = 0; feature < features_; ++feature) {
      const bool observed = frame[feature] == frame[feature];
      values_[feature] = observed ? frame[feature] : 0;
      observed_[feature] = observed;
      missing_[gaps_] = feature;
      gaps_ += !observed;
    }
  }

  // Adds the frame last read. `gaussian` points at its lane in a tile.
  void add(double weight, const double* gaussian, double* __restrict moments) {
    const size_t size = features_;
    const double* values = values_;
    *moments++ += weight;
    if (gaps_ == size) return;
    if (!full_) {
      for (size_t i = 0; i < size; ++i) {
        moments[i] += weight * observed_[i];
        moments[size + i] += weight * values[i];
        moments[2 * size + i] += weight * values[i] * values[i];
      }
      return;
    }
    *moments++ += weight;
    double* products = moments + size;
    if (gaps_ > 0) condition(weight, gaussian, products);
    for (size_t i = 0; i < size; ++i) {
      const double weighted = weight * values[i];
      moments[i] += weighted;
      for (size_t j = 0; j < size; ++j) products[i * size + j] += weighted * values[j];
    }
  }

 private:
  // Given the observed values, the missing ones are Gaussian. Puts their mean in the frame and
  // adds their covariance to the products.
  void condition(double weight, const double* gaussian, double* products) {
    const auto mean = [&](size_t i) { return gaussian[(2 + i) * kTile]; };
    const auto half_precision = [&](size_t i, size_t j) {
      return gaussian[(2 + features_ + triangle(greater(i, j), lesser(i, j))) * kTile];
    };
    for (size_t a = 0; a < gaps_; ++a) {
      double pull = 0;
      for (size_t j = 0; j < features_; ++j) {
        pull += half_precision(missing_[a], j) * observed_[j] * (values_[j] - mean(j));
      }
      side_[a] = pull;
      for (size_t b = 0; b <= a; ++b) {
        matrix_[triangle(a, b)] = half_precision(missing_[a], missing_[b]);
      }
      values_[missing_[a]] = mean(missing_[a]);
    }
    eliminate<double>(matrix_, side_, gaps_);

    // The block's inverse is the sum, over the rows l of L^-1, of l l^T / D.
    for (size_t k = 0; k < gaps_; ++k) {
      double* row = &inverse_[triangle(k, 0)];
      row[k] = 1;
      for (size_t b = 0; b < k; ++b) {
        double sum = 0;
        for (size_t a = b; a < k; ++a) sum += matrix_[triangle(k, a)] * inverse_[triangle(a, b)];
        row[b] = -sum;
      }
      for (size_t a = 0; a <= k; ++a) {
        const double scaled = row[a] * matrix_[triangle(k, k)];
        values_[missing_[a]] -= scaled * side_[k];
        double* target = products + missing_[a] * features_;
        for (size_t b = 0; b <= k; ++b) target[missing_[b]] += weight / 2 * scaled * row[b];
      }
    }
  }

  const size_t features_;
  const bool full_;
  size_t gaps_ = 0;
  Buffer<double> values_, observed_;
  Buffer<size_t> missing_;
  Buffer<double> side_, matrix_, inverse_;
};

}  // namespace edgebayes::sequence::EDGEBAYES_LEVEL
