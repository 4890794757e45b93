#include "head/budget.h"

#include <algorithm>
#include <cmath>

namespace edgebayes::head {
namespace {

constexpr float kTolerance = 0.02f;

// Whether it passes a good part of any noise, however large. Saturating functions do not.
bool passes_noise(const Activation& activation) {
  switch (activation.function) {
    case Function::kTanh:
    case Function::kSigmoid:
      return false;
    case Function::kLeakyRelu:
    case Function::kElu:
      return activation.slope >= 0 && activation.slope <= 1;
    default:
      return true;
  }
}

// The share of the weights' typical size that is noise, for a range of outputs.
float noisiness(const Dense& layer, size_t first, size_t end) {
  if (!layer.weight_std) return 0;
  double noise = 0, signal = 0;
  for (size_t index = first * layer.inputs; index < end * layer.inputs; ++index) {
    noise += double{layer.weight_std[index]} * layer.weight_std[index];
    signal += double{layer.weight_mean[index]} * layer.weight_mean[index];
  }
  return noise > 0 ? std::sqrt(noise / (noise + signal)) : 0;
}

float least_noisiness(const Dense& layer) {
  float least = 1;
  for (int output = 0; output < layer.outputs; ++output)
    least = std::min(least, noisiness(layer, output, output + 1));
  return least;
}

// Leaves margins of four standard deviations: of a shared error, which is one Gaussian draw, and
// of the ratio of a random error to a spread, both measured on these few samples.
Budget with_margins(float allowed, int samples, bool hidden) {
  const float scatter = 1 / std::sqrt(static_cast<float>(samples));
  return {allowed / 4 * std::exp(-scatter), allowed * std::exp(-4 * scatter), hidden ? 3.f : 1.f};
}

}  // namespace

std::vector<std::optional<Budget>> share_budgets(const std::vector<Layer>& layers, int samples) {
  std::vector<std::optional<Budget>> budgets(layers.size());
  int bends = 0;
  bool hidden = false;
  float last = 1;      // the noisiness of the quietest logit
  float quietest = 1;  // of the later dense layers that feed an activation
  for (size_t index = layers.size(); index-- > 0;) {
    if (const auto* activation = std::get_if<Activation>(&layers[index])) {
      // A rectified logit may have next to no spread.
      if (!hidden || !passes_noise(*activation)) break;
      ++bends;
    } else if (const auto* dense = std::get_if<Dense>(&layers[index])) {
      const float own = noisiness(*dense, 0, dense->outputs);
      if (own > 0 && quietest > 0 && last > 0) {
        // A ReLU passes half the variance of a small error, but only a third of a large noise's.
        const float through_bends = 1 / (1 + 0.5f * bends);
        // Two opposed ReLUs make a step, which is as steep as their own noise lets it be.
        const float through_steps = std::min(1.f, 4 * quietest / own);
        // A logit with little noise of its own may hang on one unit that seldom fires.
        const float to_logits = std::min(1.f, 4 * last / own);
        const float allowed = kTolerance * std::sqrt(through_bends * through_steps * to_logits);
        budgets[index] = with_margins(allowed, samples, hidden);
      }
      if (!hidden) last = least_noisiness(*dense);
      if (bends > 0) quietest = std::min(quietest, own);
      hidden = true;
    } else if (!std::holds_alternative<Affine>(layers[index]) &&
               !std::holds_alternative<Dropout>(layers[index])) {
      // However small an error, it may change a winner, and that changes a pass by as much as its
      // noise. Nor is it known how the noise of a map's positions adds up.
      break;
    }
  }
  return budgets;
}

}  // namespace edgebayes::head
