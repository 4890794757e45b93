// A random conditional-dependence HMM, and its likelihood in plain float64 arithmetic.
#pragma once

#include <functional>
#include <vector>

#include "check.h"
#include "sequence/kernels.h"

namespace edgebayes::sequence {

using Values = std::vector<double>;

class Gaussian {
 public:
  Gaussian(const Shape& shape, Random& random);

  // Its weight times the density of the values that are not NaN.
  double weighted_density(const double* frame) const;

  Values rows;  // as `Shape` lays them out

 private:
  Values mean_, precision_;
};

struct Hmm {
  using Filter = std::function<bool(size_t time, size_t state, size_t lag)>;

  Hmm(const Shape& its_shape, Random& random);

  // Summed over the paths that are `allowed` at every frame, if that is given.
  double log_likelihood(const double* frames, size_t count, const Filter& allowed = {}) const;

  Shape shape;
  std::vector<Gaussian> gaussians;  // [states][mixtures]
  Values chain;
};

}  // namespace edgebayes::sequence
