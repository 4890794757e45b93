// Log densities of frames under many Gaussians at once, with missing values integrated out.
#pragma once

#include "sequence/kernels.h"
#include "sequence/lanes.h"

namespace edgebayes::sequence::EDGEBAYES_LEVEL {

constexpr size_t triangle(size_t row, size_t column) { return row * (row + 1) / 2 + column; }

// Factors a packed symmetric matrix, in place, into L D L^T with 1 / D on the diagonal, and
// replaces `side` with L^-1 side. T is a number or a vector of them.
template <class T>
void eliminate(T* matrix, T* side, size_t size) {
  for (size_t row = 0; row < size; ++row) {
    T* current = matrix + triangle(row, 0);
    for (size_t column = 1; column < row; ++column) {
      const T* earlier = matrix + triangle(column, 0);
      T value = current[column];
      for (size_t k = 0; k < column; ++k) value -= current[k] * earlier[k];
      current[column] = value;
    }
    T pivot = current[row], solved = side[row];
    for (size_t column = 0; column < row; ++column) {
      const T factor = current[column] * matrix[triangle(column, column)];
      pivot -= factor * current[column];
      solved -= factor * side[column];
      current[column] = factor;
    }
    current[row] = 1 / pivot;
    side[row] = solved;
  }
}

// A few frames, so that a Gaussian's parameters are loaded once for all of them.
template <class Real>
class FrameBlock {
  using Vector = decltype(vector_at(static_cast<Real*>(nullptr)));

 public:
  static constexpr size_t kCapacity = 8;

  explicit FrameBlock(const Shape& shape)
      : features_(shape.features),
        full_(shape.full_covariance),
        values_(features_ * kCapacity),
        observed_(features_ * kCapacity),
        missing_(features_ * kCapacity),
        residuals_(full_ ? features_ * kCapacity : 0),
        matrix_(full_ ? triangle(features_, 0) : 0),
        side_(full_ ? features_ : 0) {}

  void read(const Real* frames, size_t count) {
    count_ = count;
    has_gaps_ = false;
    for (size_t frame = 0; frame < count; ++frame) {
      size_t gaps = 0;
      for (size_t feature = 0; feature < features_; ++feature) {
        const Real value = frames[frame * features_ + feature];
        const bool observed = value == value;
        values_[feature * kCapacity + frame] = observed ? value : 0;
        observed_[feature * kCapacity + frame] = observed;
        missing_[frame * features_ + gaps] = feature;
        gaps += !observed;
      }
      gaps_[frame] = gaps;
      has_gaps_ |= gaps > 0;
    }
  }

  // Writes the log of weight times density to out[frame * stride], for the Gaussians in one
  // vector's lanes of a tile.
  void log_densities(const Real* gaussian, Vector* out, size_t stride) {
    // Spare places hold earlier frames, whose results are dropped.
    if (count_ <= 2) return evaluate<2>(gaussian, out, stride);
    evaluate<kCapacity>(gaussian, out, stride);
  }

 private:
  static Vector row(const Real* gaussian, size_t index) {
    return vector_at(gaussian + index * kTileLanes<Real>);
  }

  template <size_t kFrames>
  void evaluate(const Real* gaussian, Vector* out, size_t stride) {
    Vector sums[kFrames];
    if (full_) {
      full<kFrames>(gaussian, sums);
    } else if (has_gaps_) {
      diagonal<kFrames, true>(gaussian, sums);
    } else {
      diagonal<kFrames, false>(gaussian, sums);
    }
    for (size_t frame = 0; frame < count_; ++frame) {
      out[frame * stride] = sums[frame] + row(gaussian, 0);
    }
  }

  template <size_t kFrames, bool kGaps>
  void diagonal(const Real* gaussian, Vector* out) const {
    Vector sums[kFrames];
    for (Vector& sum : sums) sum = kGaps ? Vector{} : row(gaussian, 1);
    for (size_t feature = 0; feature < features_; ++feature) {
      const Vector scale = row(gaussian, 2 + 3 * feature), shift = row(gaussian, 3 + 3 * feature);
      const Vector normaliser = row(gaussian, 4 + 3 * feature);
      for (size_t frame = 0; frame < kFrames; ++frame) {
        const Vector z = values_[feature * kCapacity + frame] * scale + shift;
        if constexpr (kGaps) {
          sums[frame] += observed_[feature * kCapacity + frame] * (normaliser - z * z);
        } else {
          sums[frame] -= z * z;
        }
      }
    }
    for (size_t frame = 0; frame < kFrames; ++frame) out[frame] = sums[frame];
  }

  template <size_t kFrames>
  void full(const Real* gaussian, Vector* out) {
    const Real* half_precision = gaussian + (2 + features_) * kTileLanes<Real>;
    Vector halves[kFrames] = {};
    for (size_t i = 0; i < features_; ++i) {
      const Vector mean = row(gaussian, 2 + i);
      const Vector diagonal = row(half_precision, triangle(i, i)) / 2;
      Vector products[kFrames];
      for (size_t frame = 0; frame < kFrames; ++frame) {
        const size_t at = i * kCapacity + frame;
        residuals_[at] = (values_[at] - mean) * observed_[at];
        products[frame] = diagonal * residuals_[at];
      }
      for (size_t j = 0; j < i; ++j) {
        const Vector entry = row(half_precision, triangle(i, j));
        for (size_t frame = 0; frame < kFrames; ++frame) {
          products[frame] += entry * residuals_[j * kCapacity + frame];
        }
      }
      for (size_t frame = 0; frame < kFrames; ++frame) {
        halves[frame] += products[frame] * residuals_[i * kCapacity + frame];
      }
    }
    for (size_t frame = 0; frame < kFrames; ++frame) {
      out[frame] = row(gaussian, 1) - 2 * halves[frame];
    }
    for (size_t frame = 0; has_gaps_ && frame < count_; ++frame) {
      if (gaps_[frame] == features_) {
        out[frame] = Vector{};
      } else if (gaps_[frame] > 0) {
        out[frame] += integrate_gaps(half_precision, frame);
      }
    }
  }

  // With H = precision / 2, missing features m, and g = (H r)_m for a residual r that is zero on
  // m, integrating over them adds g^T H_mm^-1 g + log det(pi H_mm^-1) / 2.
  Vector integrate_gaps(const Real* half_precision, size_t frame) {
    const size_t* missing = &missing_[frame * features_];
    const size_t gaps = gaps_[frame];
    for (size_t a = 0; a < gaps; ++a) {
      const size_t i = missing[a];
      Vector before{}, after{};
      for (size_t j = 0; j < i; ++j) {
        before += row(half_precision, triangle(i, j)) * residuals_[j * kCapacity + frame];
      }
      for (size_t j = i + 1; j < features_; ++j) {
        after += row(half_precision, triangle(j, i)) * residuals_[j * kCapacity + frame];
      }
      side_[a] = before + after;
      for (size_t b = 0; b <= a; ++b) {
        matrix_[triangle(a, b)] = row(half_precision, triangle(i, missing[b]));
      }
    }
    eliminate<Vector>(matrix_, side_, gaps);
    constexpr Real kPi = 3.141592653589793;
    Vector sum{};
    for (size_t a = 0; a < gaps; ++a) {
      const Vector inverse = matrix_[triangle(a, a)];
      sum += side_[a] * side_[a] * inverse + log(kPi * inverse) / 2;
    }
    return sum;
  }

  const size_t features_;
  const bool full_;
  size_t count_ = 0;
  bool has_gaps_ = false;
  size_t gaps_[kCapacity] = {};
  Buffer<Real> values_, observed_;  // [features][kCapacity]; both are 0 where missing
  Buffer<size_t> missing_;          // [kCapacity][features], the first gaps_ of each
  Buffer<Vector> residuals_, matrix_, side_;
};

}  // namespace edgebayes::sequence::EDGEBAYES_LEVEL
