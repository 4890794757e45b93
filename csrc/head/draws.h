// The engine's noise as contiguous (samples, width) arrays, for engines that bring their own
// passes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace edgebayes::head {

struct DrawRequest {
  uint64_t key;  // of one layer
  int samples;
  size_t width;
};

void draw_uniform(const DrawRequest& request, float* out);
void draw_normal(const DrawRequest& request, float* out);
// mean + std * normal noise, for `width` means and standard deviations.
void draw_weights(const DrawRequest& request, const float* mean, const float* std, float* out);

}  // namespace edgebayes::head
