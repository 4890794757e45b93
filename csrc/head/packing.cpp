#include "head/packing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "head/mix.h"

namespace edgebayes::head {
namespace {

constexpr int kMostCodeBits = 6;

template <class Value>
Value squared(Value value) {
  return value * value;
}

// Rounds to the nearest integer without a call into the maths library.
float nearest(float value) { return (value + 0x1.8p23f) - 0x1.8p23f; }

// A row-major (outputs, inputs) array.
struct Matrix {
  const float* values;
  int outputs, inputs;

  const float* row(int output) const { return values + size_t(output) * inputs; }
};

// Where the weights of one output lie in a tiled matrix, counted in weights.
struct Column {
  size_t tile_start;
  int tile_width, offset;

  Column(const Matrix& matrix, int output, int tile)
      : tile_start(size_t(output / tile * tile) * padded(matrix.inputs)),
        tile_width(std::min(tile, padded(matrix.outputs) - output / tile * tile)),
        offset(output % tile) {}
};

template <class Value>
Value* allocate_tiles(const Matrix& matrix, Arena& arena) {
  return arena.allocate<Value>(size_t(padded(matrix.outputs)) * padded(matrix.inputs));
}

const float* pack_floats(const Matrix& matrix, int lanes, Arena& arena) {
  float* tiles = allocate_tiles<float>(matrix, arena);
  for (int output = 0; output < matrix.outputs; ++output) {
    const Column column(matrix, output, kTileVectors * lanes);
    for (int input = 0; input < matrix.inputs; ++input) {
      tiles[column.tile_start + size_t(input) * column.tile_width + column.offset] =
          matrix.row(output)[input];
    }
  }
  return tiles;
}

double sum_of_squares(const float* values, int count) {
  return std::transform_reduce(values, values + count, 0., std::plus(), squared<double>);
}

// The finest step at which a row fits 16 bits and each of its blocks fits the norm.
float step_for(const Matrix& matrix, int output, float norm) {
  const float* row = matrix.row(output);
  double step = 0;
  for (int start = 0; start < matrix.inputs; start += kBlock) {
    const int count = std::min(kBlock, matrix.inputs - start);
    const auto [low, high] = std::minmax_element(row + start, row + start + count);
    step = std::max({step, std::sqrt(sum_of_squares(row + start, count)) / norm,
                     std::max(-*low, *high) / (double{kShortNorm} - (1 << kMostCodeBits))});
  }
  return step > 0 ? std::max(step, 1e-37) : 0;
}

float reciprocal_or_zero(float value) { return std::abs(value) > 1e-38f ? 1 / value : 0; }

ShortWeights pack_shorts(const Matrix& matrix, int lanes, Arena& arena) {
  int16_t* tiles = allocate_tiles<int16_t>(matrix, arena);
  float* scale = arena.per_unit(matrix.outputs);
  for (int output = 0; output < matrix.outputs; ++output) {
    const float step = step_for(matrix, output, kShortNorm), per_step = reciprocal_or_zero(step);
    scale[output] = step * 32768;
    const Column column(matrix, output, kTileVectors * 2 * lanes);
    const int within = column.offset % (2 * lanes);
    const int offset = column.offset - within + within % lanes * 2 + within / lanes;
    for (int input = 0; input < matrix.inputs; ++input) {
      tiles[column.tile_start + size_t(input) * column.tile_width + offset] =
          nearest(matrix.row(output)[input] * per_step);
    }
  }
  return {tiles, scale};
}

// A variance matrix as one factor per input, times what remains, which is often nearly constant.
struct Factored {
  float *input_factor, *low, *high, *mean, *residual_rms, *residual_max;
  std::vector<float> per_factor;

  Factored(const Matrix& variance, Arena& arena) : per_factor(variance.inputs) {
    input_factor = arena.per_unit(variance.inputs);
    for (float** array : {&low, &high, &mean, &residual_rms, &residual_max}) {
      *array = arena.per_unit(variance.outputs);
    }
    for (int output = 0; output < variance.outputs; ++output) {
      const float* row = variance.row(output);
      const float weight = reciprocal_or_zero(std::reduce(row, row + variance.inputs, 0.) /
                                              variance.inputs * variance.outputs);
      for (int input = 0; input < variance.inputs; ++input)
        input_factor[input] += row[input] * weight;
    }
    for (int input = 0; input < variance.inputs; ++input) {
      input_factor[input] = std::max(input_factor[input], 1e-6f);
      per_factor[input] = 1 / input_factor[input];
    }
    std::vector<float> rest(variance.inputs);
    for (int output = 0; output < variance.outputs; ++output) {
      std::transform(per_factor.begin(), per_factor.end(), variance.row(output), rest.begin(),
                     std::multiplies());
      const auto [lowest, highest] = std::minmax_element(rest.begin(), rest.end());
      low[output] = *lowest;
      high[output] = *highest;
      mean[output] = std::reduce(rest.begin(), rest.end(), 0.) / variance.inputs;
      residual_max[output] = std::max(high[output] - mean[output], mean[output] - low[output]);
      for (float& value : rest) value -= mean[output];
      residual_rms[output] = std::sqrt(sum_of_squares(rest.data(), rest.size()) / rest.size());
    }
  }
};

// A uniform value in [-0.5, 0.5).
float dither(int purpose, int index) { return (mix(purpose, index) >> 40) * 0x1p-24f - 0.5f; }

// The squared spectral norm of the matrix with its rows divided by `scale`, by power iteration.
float gain_of(const Matrix& matrix, const float* scale) {
  std::vector<float> direction(matrix.inputs), next(matrix.inputs);
  for (int input = 0; input < matrix.inputs; ++input) next[input] = dither(3, input);
  double length = std::sqrt(sum_of_squares(next.data(), matrix.inputs));
  for (int iteration = 0; iteration < 8 && length > 0; ++iteration) {
    for (int input = 0; input < matrix.inputs; ++input) {
      direction[input] = next[input] / length;
      next[input] = 0;
    }
    for (int output = 0; output < matrix.outputs; ++output) {
      const float *row = matrix.row(output), per_scale = reciprocal_or_zero(scale[output]);
      const float along =
          std::transform_reduce(direction.begin(), direction.end(), row, 0.f) * per_scale;
      for (int input = 0; input < matrix.inputs; ++input) {
        next[input] += row[input] * per_scale * along;
      }
    }
    length = std::sqrt(sum_of_squares(next.data(), matrix.inputs));
  }
  return length;
}

struct Split {
  int code_bits;
  double error;  // expected for Gaussian inputs, as a fraction of the noise
};

// Shares the 16 bits between mean and variance.
Split best_split(const Matrix& mean, const float* word_scale, const Factored& variance) {
  double word_errors = 0, code_errors = 0;
  for (int output = 0; output < mean.outputs; ++output) {
    const double typical = std::max<double>(variance.mean[output], 1e-38);
    word_errors += squared<double>(word_scale[output]) / typical;
    code_errors += squared((variance.high[output] - variance.low[output]) / typical);
  }
  Split best{1, INFINITY};
  for (int bits = 1; bits <= kMostCodeBits; ++bits) {
    const double levels = 1 << bits;
    const double squares =
        word_errors * squared(levels) + code_errors / squared(levels - 1) * 0.75 / mean.inputs;
    const double error = std::sqrt(squares / (12. * mean.outputs));
    if (error < best.error) best = {bits, error};
  }
  return best;
}

// Returns null if the words would hardly ever be accurate enough to be worth trying.
const PackedWeights* pack_words(const Matrix& mean, const Matrix& variance,
                                const Factored& factored, const Budget& budget, int lanes,
                                Arena& arena) {
  float* word_scale = arena.per_unit(mean.outputs);
  for (int output = 0; output < mean.outputs; ++output) {
    // Outputs share the dither; random signs keep equal weights from sharing their errors too.
    word_scale[output] = std::copysign(step_for(mean, output, kWordNorm), dither(0, output));
  }
  const Split split = best_split(mean, word_scale, factored);
  if (!(split.error < 1.5 * budget.systematic)) return nullptr;

  const float levels = 1 << split.code_bits;
  float *word_dither = arena.per_unit(mean.inputs), *code_dither = arena.per_unit(mean.inputs);
  for (int input = 0; input < mean.inputs; ++input) {
    word_dither[input] = dither(1, input) * levels;
    code_dither[input] = dither(2, input);
  }
  int16_t* words = allocate_tiles<int16_t>(mean, arena);
  float* code_step = arena.per_unit(mean.outputs);
  for (int output = 0; output < mean.outputs; ++output) {
    code_step[output] = (factored.high[output] - factored.low[output]) / (levels - 1);
    const float per_step = reciprocal_or_zero(code_step[output]);
    const float per_scale = reciprocal_or_zero(word_scale[output]);
    const Column column(mean, output, kPackedTileVectors * lanes);
    for (int input = 0; input < mean.inputs; ++input) {
      const float rest = variance.row(output)[input] * factored.per_factor[input];
      const float code = std::clamp(
          nearest((rest - factored.low[output]) * per_step + code_dither[input]), 0.f, levels - 1);
      const float wanted = mean.row(output)[input] * per_scale + word_dither[input];
      words[column.tile_start + size_t(input & ~1) * column.tile_width + 2 * column.offset +
            input % 2] = code + levels * nearest((wanted - code) / levels);
    }
  }
  return new (arena.allocate<PackedWeights>(1))
      PackedWeights{words,       split.code_bits, gain_of(mean, word_scale),
                    word_dither, code_dither,     factored.input_factor,
                    word_scale,  factored.low,    code_step};
}

const SampledWeights* pack_sampled(const Matrix& mean, const Matrix& variance,
                                   const Factored& factored, bool independent_inputs, int lanes,
                                   Arena& arena) {
  float* mean_power = arena.per_unit(mean.outputs);
  for (int output = 0; output < mean.outputs; ++output) {
    mean_power[output] = sum_of_squares(mean.row(output), mean.inputs) / mean.inputs;
  }
  return new (arena.allocate<SampledWeights>(1)) SampledWeights{pack_shorts(mean, lanes, arena),
                                                                pack_shorts(variance, lanes, arena),
                                                                mean_power,
                                                                factored.input_factor,
                                                                factored.residual_rms,
                                                                factored.residual_max,
                                                                independent_inputs};
}

bool any_positive(const float* values, size_t count) {
  return values && std::any_of(values, values + count, [](float value) { return value > 0; });
}

}  // namespace

DenseWeights pack(const Dense& layer, const Placement& placement, int lanes, Arena& arena) {
  const size_t count = size_t(layer.outputs) * layer.inputs;
  const Matrix mean{layer.weight_mean, layer.outputs, layer.inputs};
  const bool noisy_weights = any_positive(layer.weight_std, count);

  DenseWeights weights{};
  weights.inputs = layer.inputs;
  weights.outputs = layer.outputs;
  weights.noisy = noisy_weights || any_positive(layer.bias_std, layer.outputs);
  weights.mean = pack_floats(mean, lanes, arena);
  weights.bias_mean = arena.per_unit(layer.outputs, layer.bias_mean);
  float* bias_variance = arena.per_unit(layer.outputs, layer.bias_std);
  std::transform(bias_variance, bias_variance + layer.outputs, bias_variance, squared<float>);
  weights.bias_variance = bias_variance;
  if (!noisy_weights) return weights;

  if (placement.draw_weights) {
    const size_t stride = padded(layer.inputs);
    float* drawn_std = arena.allocate<float>(layer.outputs * stride);
    read_rows(layer.weight_std, {drawn_std, stride, layer.outputs, layer.inputs});
    weights.drawn_std = drawn_std;
    return weights;
  }

  std::vector<float> variances(count);
  std::transform(layer.weight_std, layer.weight_std + count, variances.begin(), squared<float>);
  const Matrix variance{variances.data(), layer.outputs, layer.inputs};
  weights.variance = pack_floats(variance, lanes, arena);

  const bool moderate = *std::max_element(variances.begin(), variances.end()) < 1e24f;
  if (placement.budget && moderate && std::min(layer.inputs, layer.outputs) > kNarrow) {
    const Factored factored(variance, arena);
    weights.budget = *placement.budget;
    weights.packed = pack_words(mean, variance, factored, weights.budget, lanes, arena);
    if (!placement.shared_input) {
      weights.sampled =
          pack_sampled(mean, variance, factored, placement.independent_inputs, lanes, arena);
    }
  }
  return weights;
}

}  // namespace edgebayes::head
