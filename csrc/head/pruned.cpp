#include "head/pruned.h"

#include <algorithm>

namespace edgebayes::head {
namespace {

float value_at(const float* values, size_t index) { return values ? values[index] : 0; }

// From outputs `first` and `first + 1` of arrays that hold `stride` values for each output.
Link link_at(const float* mean, const float* std, size_t stride, int first, int outputs, int at) {
  Link link{};
  for (int unit = 0; unit < std::min(2, outputs - first); ++unit) {
    const size_t index = (first + unit) * stride + at;
    link.to[unit] = {mean[index], value_at(std, index) * value_at(std, index)};
  }
  return link;
}

Link link_of(const Dense& layer, int first, int input) {
  return link_at(layer.weight_mean, layer.weight_std, layer.inputs, first, layer.outputs, input);
}

bool is_kept(const Link& link) {
  return link.to[0].mean || link.to[0].variance || link.to[1].mean || link.to[1].variance;
}

}  // namespace

Pattern::Pattern(const Dense& layer) {
  std::vector<int> counts(layer.inputs);
  for (int output = 0; output < layer.outputs; output += 2) {
    for (int input = 0; input < layer.inputs; ++input) {
      counts[input] += is_kept(link_of(layer, output, input));
    }
  }
  for (int input = 0; input < layer.inputs; ++input) {
    if (counts[input]) read.push_back(input);
    links += counts[input];
  }
}

SparseWeights pack_sparse(const Dense& layer, const Pattern& pattern, Arena& arena) {
  std::vector<int> pairs;
  for (const int input : pattern.read) {
    if (pairs.empty() || pairs.back() != input / 2) pairs.push_back(input / 2);
  }
  const int read = 2 * pairs.size();
  std::vector<Link> biases, links;
  std::vector<uint8_t> sources, counts;
  for (int start = 0; start == 0 || start < read; start += kSparseBlock) {
    for (int output = 0; output < layer.outputs; output += 2) {
      const size_t before = links.size();
      for (int at = start; at < std::min(start + kSparseBlock, read); ++at) {
        const int input = 2 * pairs[at / 2] + at % 2;
        const Link link = input < layer.inputs ? link_of(layer, output, input) : Link{};
        if (!is_kept(link)) continue;
        links.push_back(link);
        sources.push_back(at - start);
      }
      counts.push_back(links.size() - before);
    }
  }
  for (int output = 0; output < layer.outputs; output += 2) {
    biases.push_back(link_at(layer.bias_mean, layer.bias_std, 1, output, layer.outputs, 0));
  }
  return {layer.outputs,      arena.copy(pairs), read / 2,
          arena.copy(biases), arena.copy(links), arena.copy(sources),
          arena.copy(counts), is_noisy(layer),   false};
}

const ScatteredWeights* pack_scattered(const Dense& layer, Arena& arena) {
  std::vector<int> starts{0};
  std::vector<Link> links;
  std::vector<uint16_t> targets;
  for (int input = 0; input < layer.inputs; ++input) {
    for (int output = 0; output < layer.outputs; output += 2) {
      const Link link = link_of(layer, output, input);
      if (!is_kept(link)) continue;
      links.push_back(link);
      targets.push_back(output);
    }
    // Empty links have several targets, or each would wait for the sum before it.
    for (; links.size() % kBundle; links.emplace_back()) {
      targets.push_back(padded(layer.outputs) + 2 * ((input + links.size()) % kBundle));
    }
    starts.push_back(links.size() / kBundle);
  }
  return new (arena.allocate<ScatteredWeights>(1))
      ScatteredWeights{arena.copy(starts), arena.copy(links), arena.copy(targets)};
}

ConvolutionWeights pack_convolution(const Convolution& layer, Arena& arena) {
  const auto& [window, kernels] = layer;
  const Axis down = window.down, across = window.across;
  const size_t count = size_t(kernels.outputs) * kernels.inputs;
  const auto joined = [&, outputs = kernels.outputs](const float* weights, const float* biases) {
    float* values = arena.allocate<float>(count + outputs);
    if (weights) std::copy_n(weights, count, values);
    if (biases) std::copy_n(biases, outputs, values + count);
    return values;
  };

  std::vector<Tap> taps;
  for (const int weight : Pattern(kernels).read) {
    const int column = weight % across.size, row = weight / across.size % down.size;
    const int line = weight / (across.size * down.size) * padded_length(down) + row;
    taps.push_back({weight, line * padded_length(across) + column});
  }
  std::vector<int> corners;
  for (int y = 0; y < places(down); ++y) {
    for (int x = 0; x < places(across); ++x) {
      corners.push_back(y * down.stride * padded_length(across) + x * across.stride);
    }
  }
  return {window,
          kernels.outputs,
          joined(kernels.weight_mean, kernels.bias_mean),
          is_noisy(kernels) ? joined(kernels.weight_std, kernels.bias_std) : nullptr,
          arena.copy(taps),
          static_cast<int>(taps.size()),
          arena.copy(corners),
          false};
}

}  // namespace edgebayes::head
