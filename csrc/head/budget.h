// Shares out the error that reduced precision may cause.
//
// A logit may differ from exact arithmetic by 2% of its Monte Carlo spread. A rounding error in a
// unit travels to the logits along the same paths as the noise drawn in that unit. So if each
// layer keeps its errors below a fraction of its own noise, the logits' errors stay below that
// fraction of their spread, however many layers there are. That holds as far as the later layers
// are linear on the scale of the noise; the rules here allow for the ways in which they are not.
#pragma once

#include <optional>
#include <vector>

#include "head/layers.h"

namespace edgebayes::head {

// A budget for each entry of `layers`, or none where no error is safe.
std::vector<std::optional<Budget>> share_budgets(const std::vector<Layer>& layers, int samples);

// An activation that leaves hardly any unit alive passes errors but next to no noise.
inline bool enough_alive(int alive, int width) { return alive >= 8 && alive >= width / 16; }

}  // namespace edgebayes::head
