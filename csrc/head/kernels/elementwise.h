// Activations, softmax and entropy.
#pragma once

#include "head/kernels/common.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

inline Floats sigmoid(Floats x) {
  const Floats small = exp(-abs(x));
  return (x < 0 ? small : splat(1.f)) / (1 + small);
}

inline Floats tanh(Floats x) {
  const Floats excess = expm1(-2 * abs(x));
  return (x < 0 ? excess : -excess) / (excess + 2);
}

// Abramowitz and Stegun's formula 26.2.17, good to 1e-7.
inline Floats normal_cdf(Floats x) {
  const Floats t = 1 / (1 + 0.2316419f * abs(x));
  const Floats tail =
      0.39894228f * exp(-0.5f * x * x) * t *
      polynomial(t, 0.31938153f, -0.356563782f, 1.781477937f, -1.821255978f, 1.330274429f);
  return x < 0 ? tail : 1 - tail;
}

inline void activate(Function function, float slope, const Rows& rows) {
  switch (function) {
    case Function::kRelu:
      return transform(rows, [](Floats x, auto...) { return max(Floats{}, x); });
    case Function::kLeakyRelu:
      return transform(rows, [=](Floats x, auto...) { return x > 0 ? x : slope * x; });
    case Function::kElu:
      return transform(rows, [=](Floats x, auto...) { return x > 0 ? x : slope * expm1(x); });
    case Function::kGelu:
      return transform(rows, [](Floats x, auto...) { return x * normal_cdf(x); });
    case Function::kSilu:
      return transform(rows, [](Floats x, auto...) { return x * sigmoid(x); });
    case Function::kTanh:
      return transform(rows, [](Floats x, auto...) { return tanh(x); });
    case Function::kSigmoid:
      return transform(rows, [](Floats x, auto...) { return sigmoid(x); });
  }
}

inline void affine(const float* scale, const float* shift, const Rows& rows) {
  transform(rows, [=](Floats x, int, int at) { return x * load(scale + at) + load(shift + at); });
}

inline void dropout(float rate, float gain, Draws draws, const Rows& rows) {
  const Rows uniform = like(rows, draws.values);
  transform(rows, [=](Floats x, int row, int at) {
    return load(row_of(uniform, row) + at) >= rate ? x * gain : Floats{};
  });
}

inline bool scale_and_check(float factor, const Rows& rows) {
  FiniteCheck check;
  transform(rows, [&](Floats x, auto...) { return check(x * factor); });
  return check.passed();
}

inline int count_positive(const float* values, int width) {
  int count = 0;
  for (int column = 0; column < width; column += kLanes) {
    const Ints positive = (load(values + column) > 0) & lanes_within(column, width);
    count += __builtin_popcount(nonzero_lanes(Floats(positive)));
  }
  return count;
}

// Leaves zeros in the padding. Each step runs over all rows, so that short rows overlap.
inline void softmax(const Rows& logits) {
  const Rows rows = logits;
  const int width = padded(rows.width);
  for (int row = 0; row < rows.count; ++row) {
    float* values = row_of(rows, row);
    const auto logit = [&](int column) {
      return lanes_within(column, rows.width) ? load(values + column) : splat(-__builtin_inff());
    };
    Floats highest = logit(0);
    for (int column = kLanes; column < width; column += kLanes)
      highest = max(highest, logit(column));
    const float top = max_of(highest);
    for (int column = 0; column < width; column += kLanes)
      store(values + column, logit(column) - top);
  }
  transform(rows, [](Floats x, auto...) { return exp(x); });
  for (int row = 0; row < rows.count; ++row) {
    float* values = row_of(rows, row);
    Floats total{};
    for (int column = 0; column < width; column += kLanes) total += load(values + column);
    const float scale = 1 / sum_of(total);
    for (int column = 0; column < width; column += kLanes) {
      store(values + column, load(values + column) * scale);
    }
  }
}

// The padding must hold zeros.
inline double sum_entropies(const Rows& rows, double* total) {
  double entropy = 0;
  for (int column = 0; column < rows.width; column += kLanes) {
    Floats sum{}, terms{};
    for (int row = 0; row < rows.count; ++row) {
      const Floats probabilities = load(row_of(rows, row) + column);
      sum += probabilities;
      terms += probabilities * log(probabilities);
    }
    entropy -= sum_of(terms);
    for (int lane = 0; total && lane < kLanes; ++lane) total[column + lane] += sum[lane];
  }
  return entropy;
}

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
