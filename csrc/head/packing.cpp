#include "head/packing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "head/mix.h"
#include "head/pruned.h"

namespace edgebayes::head {
namespace {

constexpr int kMostLevels = 64;  // of a code that shares 16 bits with the mean

template <class Value>
Value squared(Value value) {
  return value * value;
}

// Rounds to the nearest integer without a call into the maths library.
double nearest(double value) { return (value + 0x1.8p52) - 0x1.8p52; }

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
      const size_t at = matrix.outputs > kNarrow
                            ? column.tile_start + size_t(input) * column.tile_width + column.offset
                            : size_t(input & ~3) * kNarrow + 4 * output + input % 4;
      tiles[at] = matrix.row(output)[input];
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
                     std::max(-*low, *high) / (double{kShortNorm} - kMostLevels)});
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

// A variance matrix as one factor per input, times a rest that is often nearly constant.
struct Factored {
  Matrix rest;
  float *input_factor, *low, *high, *mean, *residual_rms, *residual_max;

  // Divides the values of `variance` by the factors, in place.
  Factored(const Matrix& variance, float* values, Arena& arena) : rest(variance) {
    const int inputs = rest.inputs;
    input_factor = arena.per_unit(inputs);
    for (int output = 0; output < rest.outputs; ++output) {
      const float* row = variance.row(output);
      const float weight =
          reciprocal_or_zero(std::reduce(row, row + inputs, 0.) / inputs * rest.outputs);
      for (int input = 0; input < inputs; ++input) input_factor[input] += row[input] * weight;
    }
    for (int input = 0; input < inputs; ++input) {
      input_factor[input] = std::max(input_factor[input], 1e-6f);
    }

    for (float** array : {&low, &high, &mean, &residual_rms, &residual_max}) {
      *array = arena.per_unit(rest.outputs);
    }
    std::vector<float> residual(inputs);
    for (int output = 0; output < rest.outputs; ++output) {
      float* row = values + size_t(output) * inputs;
      std::transform(row, row + inputs, input_factor, row, std::divides());
      const auto [lowest, highest] = std::minmax_element(row, row + inputs);
      low[output] = *lowest;
      high[output] = *highest;
      mean[output] = std::reduce(row, row + inputs, 0.) / inputs;
      for (int input = 0; input < inputs; ++input) residual[input] = row[input] - mean[output];
      residual_rms[output] = std::sqrt(sum_of_squares(residual.data(), inputs) / inputs);
      residual_max[output] = std::max(high[output] - mean[output], mean[output] - low[output]);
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

// The share of the budget that packed weights are expected to spend on Gaussian inputs.
// `word_error` is the squared step of the words, with that of the inputs in the same units.
double expected_spending(const float* word_scale, const Factored& variance, double word_error,
                         int code_levels, const Budget& budget) {
  const Matrix& rest = variance.rest;
  double total = 0, most = 0;
  for (int output = 0; output < rest.outputs; ++output) {
    const double typical = std::max<double>(variance.mean[output], 1e-38);
    const double code_step = (variance.high[output] - variance.low[output]) / (code_levels - 1);
    // Gaussian inputs have a kurtosis of 3, and a deviation errs half as much as its variance.
    const double spent = squared<double>(word_scale[output]) * word_error / typical +
                         squared(code_step / typical) * 3 / 4 / rest.inputs;
    total += spent;
    most = std::max(most, spent);
  }
  return std::max(total / rest.outputs, most / budget.worst_unit) /
         (12 * squared(budget.systematic));
}

struct Encoding {
  Format format;
  int code_levels;

  // The steps of the words and of the inputs, in units of their 16-bit values.
  double word_step() const { return format == Format::kSplit ? 1 : code_levels * input_step(); }
  double input_step() const { return format == Format::kFine ? 1. / 256 : 1; }
};

// The cheapest format that is worth trying, with its bits best shared between mean and variance.
std::optional<Encoding> choose_encoding(const float* word_scale, float gain,
                                        const Factored& variance, const Budget& budget) {
  // The fullest block of inputs holds about one and a half times the average energy.
  const double input_error = gain * 1.5 * kBlock / squared(kPackedInputNorm) / variance.rest.inputs;
  for (const Format format : {Format::kShared, Format::kSplit, Format::kFine}) {
    std::optional<Encoding> best;
    // Missing the budget means float32, so the cheaper formats must leave room for other inputs.
    double least = format == Format::kFine ? 2 : format == Format::kSplit ? 0.35 : 0.7;
    for (int levels = 2; levels <= (format == Format::kShared ? kMostLevels : 256); levels *= 2) {
      const Encoding encoding{format, levels};
      const double word_error =
          squared(encoding.word_step()) + input_error * squared(encoding.input_step());
      const double spent = expected_spending(word_scale, variance, word_error, levels, budget);
      if (spent <= least) {
        best = encoding;
        least = spent;
      }
    }
    if (best) return best;
  }
  return std::nullopt;
}

const PackedWeights* pack_words(const Matrix& mean, const Factored& variance, const Budget& budget,
                                int lanes, Arena& arena) {
  float* word_scale = arena.per_unit(mean.outputs);
  for (int output = 0; output < mean.outputs; ++output) {
    // Outputs share the dither; random signs keep equal weights from sharing their errors too.
    word_scale[output] = std::copysign(step_for(mean, output, kWordNorm), dither(0, output));
  }
  const float gain = gain_of(mean, word_scale);
  const std::optional<Encoding> encoding = choose_encoding(word_scale, gain, variance, budget);
  if (!encoding) return nullptr;
  const auto [format, levels] = *encoding;
  const float top_code = levels - 1, word_step = encoding->word_step();

  float *word_dither = arena.per_unit(mean.inputs), *code_dither = arena.per_unit(mean.inputs);
  for (int input = 0; input < mean.inputs; ++input) {
    word_dither[input] = dither(1, input) * word_step;
    code_dither[input] = dither(2, input);
  }
  int16_t* words = allocate_tiles<int16_t>(mean, arena);
  uint8_t* bytes = format != Format::kShared ? allocate_tiles<uint8_t>(mean, arena) : nullptr;
  float* code_step = arena.per_unit(mean.outputs);
  for (int output = 0; output < mean.outputs; ++output) {
    code_step[output] = (variance.high[output] - variance.low[output]) / top_code;
    const float per_step = reciprocal_or_zero(code_step[output]);
    const double per_scale = word_scale[output] ? 1. / word_scale[output] : 0;
    const Column column(mean, output, kPackedTileVectors * lanes);
    for (int input = 0; input < mean.inputs; ++input) {
      const float level = (variance.rest.row(output)[input] - variance.low[output]) * per_step;
      const double code = std::clamp<double>(nearest(level + code_dither[input]), 0, top_code);
      const double wanted = mean.row(output)[input] * per_scale + word_dither[input];
      const double low_bits = format == Format::kSplit ? 0 : code * encoding->input_step();
      const int in_256ths = 256 * (low_bits + word_step * nearest((wanted - low_bits) / word_step));
      const size_t at = column.tile_start + size_t(input & ~1) * column.tile_width +
                        2 * column.offset + input % 2;
      words[at] = in_256ths >> 8;
      if (bytes) bytes[at] = format == Format::kSplit ? int(code) : in_256ths & 255;
    }
  }
  return new (arena.allocate<PackedWeights>(1))
      PackedWeights{format,      words,        bytes,
                    levels,      word_step,    gain,
                    word_dither, code_dither,  variance.input_factor,
                    word_scale,  variance.low, code_step};
}

const SampledWeights* pack_sampled(const Matrix& mean, const Factored& factored,
                                   bool independent_inputs, int lanes, Arena& arena) {
  float* mean_power = arena.per_unit(mean.outputs);
  for (int output = 0; output < mean.outputs; ++output) {
    mean_power[output] = sum_of_squares(mean.row(output), mean.inputs) / mean.inputs;
  }
  const int outputs = 2 * padded(mean.outputs);
  std::vector<float> both(size_t(outputs) * mean.inputs);
  for (int output = 0; output < mean.outputs; ++output) {
    float* target = &both[size_t(2 * output - output % lanes) * mean.inputs];
    std::copy_n(mean.row(output), mean.inputs, target);
    std::copy_n(factored.rest.row(output), mean.inputs, target + size_t(lanes) * mean.inputs);
  }
  return new (arena.allocate<SampledWeights>(1))
      SampledWeights{pack_shorts(mean, lanes, arena),
                     pack_shorts({both.data(), outputs, mean.inputs}, lanes, arena),
                     mean_power,
                     factored.input_factor,
                     factored.residual_rms,
                     factored.residual_max,
                     independent_inputs};
}

// By measurement, a link costs as much as 7 weights of the float32 matrices, or 12 where those may
// be packed, and an input as much as 8 links.
bool is_cheaper_scattered(const Dense& layer, const Pattern& pattern, const Placement& placement) {
  const bool by_moments =
      placement.shared_input && !placement.draw_weights && has_noisy_weights(layer);
  return by_moments && layer.outputs <= kWidestSparse &&
         (placement.budget ? 12 : 7) * (pattern.links + 8 * pattern.read.size()) <
             pattern.read.size() * layer.outputs;
}

const uint64_t* mask_of(const std::vector<int>& inputs, int width, Arena& arena) {
  uint64_t* mask = arena.allocate<uint64_t>(blocks_in(width));
  for (const int input : inputs) mask[input / kBlock] |= uint64_t{1} << input % kBlock;
  return mask;
}

}  // namespace

DenseWeights pack(const Dense& layer, const Placement& placement, int lanes, Arena& arena) {
  const size_t count = size_t(layer.outputs) * layer.inputs;
  const Matrix mean{layer.weight_mean, layer.outputs, layer.inputs};

  DenseWeights weights{};
  weights.inputs = layer.inputs;
  weights.outputs = layer.outputs;
  weights.noisy = is_noisy(layer);
  const Pattern pattern(layer);
  weights.read = mask_of(pattern.read, layer.inputs, arena);
  weights.bias_mean = arena.per_unit(layer.outputs, layer.bias_mean);
  float* bias_variance = arena.per_unit(layer.outputs, layer.bias_std);
  std::transform(bias_variance, bias_variance + layer.outputs, bias_variance, squared<float>);
  weights.bias_variance = bias_variance;
  if (is_cheaper_scattered(layer, pattern, placement)) {
    weights.scattered = pack_scattered(layer, arena);
    return weights;
  }

  weights.mean = pack_floats(mean, lanes, arena);
  if (!has_noisy_weights(layer)) return weights;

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
    const Factored factored(variance, variances.data(), arena);
    weights.budget = *placement.budget;
    weights.packed = pack_words(mean, factored, weights.budget, lanes, arena);
    if (!placement.shared_input) {
      weights.sampled = pack_sampled(mean, factored, placement.independent_inputs, lanes, arena);
    }
  }
  return weights;
}

}  // namespace edgebayes::head
