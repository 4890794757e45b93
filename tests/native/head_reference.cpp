#include "head_reference.h"

#include <cmath>

#include "head/draws.h"
#include "head/mix.h"

namespace edgebayes::head {
namespace {

using Values = std::vector<double>;

double or_zero(const float* values, size_t index) { return values ? values[index] : 0; }

// Calls `visit(tap, input)` for each input that lies under the window at one position.
template <class Visit>
void under(const Window& window, int channel, int position, const Visit& visit) {
  const Axis &down = window.down, &across = window.across;
  for (int tap = 0; tap < down.size * across.size; ++tap) {
    const int y = position / places(across) * down.stride + tap / across.size - down.padding;
    const int x = position % places(across) * across.stride + tap % across.size - across.padding;
    if (y < 0 || y >= down.length || x < 0 || x >= across.length) continue;
    visit(channel * down.size * across.size + tap, (channel * down.length + y) * across.length + x);
  }
}

double activate(const Activation& layer, double x) {
  switch (layer.function) {
    case Function::kRelu:
      return std::max(x, 0.);
    case Function::kLeakyRelu:
      return x > 0 ? x : layer.slope * x;
    case Function::kElu:
      return x > 0 ? x : layer.slope * std::expm1(x);
    case Function::kGelu:
      return x * std::erfc(-x / std::sqrt(2)) / 2;
    case Function::kSilu:
      return x / (1 + std::exp(-x));
    case Function::kTanh:
      return std::tanh(x);
    case Function::kSigmoid:
      return 1 / (1 + std::exp(-x));
  }
  return NAN;
}

// Takes all the passes through one layer.
struct Step {
  std::vector<Pass>& passes;
  uint64_t key;
  bool draw_weights;

  // Calls `change(pass, its draws)` for each pass.
  template <class Change>
  void each(void (*draw)(const DrawRequest&, float*), size_t width, const Change& change) const {
    std::vector<float> draws(passes.size() * width);
    draw({key, int(passes.size()), width}, draws.data());
    for (size_t at = 0; at < passes.size(); ++at) change(passes[at], &draws[at * width]);
  }

  void operator()(const Dense& layer) const {
    if (draw_weights && has_noisy_weights(layer)) {
      return (*this)(Convolution{{layer.inputs, {1, 1, 1, 0}, {1, 1, 1, 0}}, layer});
    }
    each(draw_normal, layer.outputs, [&](Pass& pass, const float* draws) {
      Values out(layer.outputs);
      size_t weight = 0;
      for (int unit = 0; unit < layer.outputs; ++unit) {
        double mean = layer.bias_mean[unit], variance = std::pow(or_zero(layer.bias_std, unit), 2);
        for (const double x : pass.values) {
          mean += x * layer.weight_mean[weight];
          variance += std::pow(x * or_zero(layer.weight_std, weight++), 2);
        }
        out[unit] = mean + std::sqrt(variance) * draws[unit];
      }
      pass.values = out;
    });
  }

  void operator()(const Convolution& layer) const {
    const Dense& it = layer.kernels;
    const int weights = it.outputs * it.inputs, area = positions(layer.window);
    each(draw_normal, weights + it.outputs, [&](Pass& pass, const float* draws) {
      Values out;
      for (int at = 0; at < it.outputs * area; ++at) {
        const int map = at / area;
        double sum = it.bias_mean[map] + or_zero(it.bias_std, map) * draws[weights + map];
        for (int channel = 0; channel < layer.window.channels; ++channel) {
          under(layer.window, channel, at % area, [&](int tap, int input) {
            const int weight = map * it.inputs + tap;
            const double noise = or_zero(it.weight_std, weight) * draws[weight];
            sum += pass.values[input] * (it.weight_mean[weight] + noise);
          });
        }
        out.push_back(sum);
      }
      pass.values = out;
    });
  }

  void operator()(const MaxPool& layer) const {
    const int area = positions(layer.window);
    for (Pass& pass : passes) {
      Values out(layer.window.channels * area, -INFINITY);
      for (size_t at = 0; at < out.size(); ++at) {
        under(layer.window, at / area, at % area,
              [&](int, int input) { out[at] = std::max(out[at], pass.values[input]); });
      }
      pass.values = out;
    }
  }

  void operator()(const Winners& layer) const {
    const int contests = passes[0].values.size() / layer.units, step = layer.positions;
    each(draw_uniform, contests, [&](Pass& pass, const float* draws) {
      for (int contest = 0; contest < contests; ++contest) {
        double* block = &pass.values[contest / step * step * layer.units + contest % step];
        double total = 0, left = draws[contest];
        for (int unit = 0; unit < layer.units; ++unit) total += std::exp(block[unit * step]);
        int winner = 0;
        for (int unit = 0; unit + 1 < layer.units; ++unit) {
          left -= std::exp(block[unit * step]) / total;
          winner += left >= 0;
          pass.margin = std::min(pass.margin, std::abs(left));
        }
        for (int unit = 0; unit < layer.units; ++unit) block[unit * step] *= unit == winner;
      }
    });
  }

  void operator()(const Activation& layer) const {
    for (Pass& pass : passes) {
      for (double& x : pass.values) x = activate(layer, x);
    }
  }

  void operator()(const Dropout& layer) const {
    each(draw_uniform, passes[0].values.size(), [&](Pass& pass, const float* draws) {
      for (double& x : pass.values) x *= (*draws++ >= layer.rate) / (1 - layer.rate);
    });
  }

  void operator()(const Affine& layer) const {
    for (Pass& pass : passes) {
      for (size_t unit = 0; unit < pass.values.size(); ++unit) {
        pass.values[unit] = pass.values[unit] * layer.scale[unit] + layer.shift[unit];
      }
    }
  }
};

}  // namespace

std::vector<Pass> exact_passes(const std::vector<Layer>& layers, const Values& row,
                               const Sampling& sampling, uint64_t key) {
  std::vector<Pass> passes(sampling.samples, Pass{row});
  for (size_t index = 0; index < layers.size(); ++index) {
    std::visit(Step{passes, mix(key, index), sampling.draw_weights}, layers[index]);
  }
  for (Pass& pass : passes) {
    for (double& logit : pass.values) logit /= sampling.temperature;
  }
  return passes;
}

}  // namespace edgebayes::head
