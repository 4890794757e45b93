// Shares out the error that reduced precision may cause.
//
// A logit may differ from exact arithmetic by 2% of its Monte Carlo spread. A rounding error in a
// unit travels to the logits along the same paths as the noise drawn in that unit. So if each
// layer keeps its errors below a fraction of its own noise, the logits' errors stay below that
// fraction of their spread, however many layers there are and whatever their weights.
#pragma once

#include <cmath>
#include <optional>
#include <vector>

#include "head/layers.h"

namespace edgebayes::head {

// Whether it passes a good part of any noise, however large. Saturating functions do not.
inline bool passes_noise(const Activation& activation) {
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

// The budget of the dense layer at `index`, or none if no error is safe there.
inline std::optional<Budget> budget_for(const std::vector<Layer>& layers, size_t index,
                                        int samples) {
  constexpr float kTolerance = 0.02f;
  int bends = 0;
  bool hidden = false, ends_bent = false;
  for (size_t later = index + 1; later < layers.size(); ++later) {
    if (const auto* activation = std::get_if<Activation>(&layers[later])) {
      if (!passes_noise(*activation)) return std::nullopt;
      ++bends;
      ends_bent = true;
    } else if (std::holds_alternative<Dense>(layers[later])) {
      hidden = true;
      ends_bent = false;
    }
  }
  // A rectified logit may have next to no spread.
  if (ends_bent) return std::nullopt;

  // A ReLU passes half the variance of a small error, but only a third of that of a large noise.
  const float allowed = kTolerance / std::sqrt(1 + 0.5f * bends);
  // Margins of four standard deviations: of a shared error, which is one Gaussian draw, and of the
  // ratio of a random error to a spread, both measured on these few samples.
  const float scatter = 1 / std::sqrt(static_cast<float>(samples));
  return Budget{allowed / 4 * std::exp(-scatter), allowed * std::exp(-4 * scatter),
                hidden ? 3.f : 1.f};
}

// The argument above fails after an activation that leaves hardly any unit alive.
inline bool enough_alive(int alive, int width) { return alive >= 8 && alive >= width / 16; }

}  // namespace edgebayes::head
