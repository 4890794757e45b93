// What the engine and the per-level kernels exchange: plain data, and a table of functions.
#pragma once

#include <cstddef>
#include <cstdint>

#include "head/planes.h"
#include "simd/level.h"

namespace edgebayes::head {

// Inputs are taken in blocks: one 64-bit mask, one scale, and weights that fit the L1 cache.
constexpr int kBlock = 64;
// Outputs are computed in tiles of this many vectors, which stay in registers.
constexpr int kTileVectors = 8, kPackedTileVectors = 4;
// Layers up to this width fit one row of padding and get a kernel of their own.
constexpr int kNarrow = 16;

// Samples go through the head in chunks of at most this many, which stay in the cache.
constexpr int kChunk = 64;
// Up to this many inputs of a batch go through the head together.
constexpr int kBand = 32;

// Every row and per-unit array is this long, and finite beyond `width`.
static constexpr int padded(int width) { return width <= kNarrow ? kNarrow : (width + 31) & ~31; }
static constexpr int blocks_in(int width) { return (width + kBlock - 1) / kBlock; }

// A matrix with one row per Monte Carlo sample, or per input while there is no noise yet.
struct Rows {
  float* data;
  size_t stride;
  int count;
  int width;
};

static constexpr float* row_of(const Rows& rows, int index) {
  return rows.data + index * rows.stride;
}

static constexpr Rows slice(const Rows& rows, int first, int count) {
  return {row_of(rows, first), rows.stride, count, rows.width};
}

// Another matrix of the same shape.
static constexpr Rows like(const Rows& rows, float* data) {
  return {data, rows.stride, rows.count, rows.width};
}

// Names the noise of one layer. Rows are numbered from `first_sample`, which is even.
struct Noise {
  uint64_t key;
  int first_sample;
};

// One draw for each output of a layer, laid out as the outputs are. All inputs share them.
struct Draws {
  float* values;
  Noise source;  // whole weights are drawn from it as they are needed
};

// Matrices are stored tile after tile, and within a tile input after input. Narrow ones are stored
// output after output for each four inputs.

// The bits of a packed weight.
enum class Format {
  kShared,  // 16 bits, all of which are the mean, and the lowest of which also code the variance
  kSplit,   // 16 bits of mean, and a byte of code
  kFine,    // as kShared, with a byte more below the point
};

// Packed weights give an input row's mean and variance from one word per weight.
//   mean[j][i]     = word_scale[j] * (word - word_dither[i])
//   variance[j][i] = input_factor[i] * (code_floor[j] + code_step[j] * (code - code_dither[i]))
// The dither makes rounding errors uniform and independent whatever the weights are.
struct PackedWeights {
  Format format;
  const int16_t* words;  // the words of inputs 2p and 2p + 1 are neighbours
  const uint8_t* bytes;  // in the same order; null for kShared
  int code_levels;
  float word_step;  // between words with the same code
  float gain;       // the squared spectral norm of the words
  const float *word_dither, *code_dither, *input_factor;
  const float *word_scale, *code_floor, *code_step;
};

// The Euclidean norms that a block of 16-bit values may have. By the Cauchy-Schwarz inequality,
// no sum overflows: neither 32 bits of full products, nor 16 bits of their high halves.
constexpr float kWordNorm = 96000, kPackedInputNorm = 22000, kShortNorm = 32700;

// Weights for products of many rows: weight[j][i] = scale[j] * value / 32768.
struct ShortWeights {
  const int16_t* values;  // each 32-bit lane holds outputs one vector of floats apart
  const float* scale;
};

struct SampledWeights {
  ShortWeights mean;
  ShortWeights both;          // twice as wide: a vector of means, one of variances, and so on
  const float* mean_power;    // the mean square of each output's weights
  const float* input_factor;  // the variances above are divided by this
  // How far each output's variances lie from a multiple of `input_factor`.
  const float *residual_rms, *residual_max;
  bool independent_inputs;  // the noise of one input says nothing about another's
};

// The errors that a layer may add, as fractions of the noise in the same unit.
struct Budget {
  float systematic;  // for errors that all samples share
  float random;      // for errors that differ from sample to sample
  float worst_unit;  // how many times its share of squared error one unit may take
};

struct DenseWeights {
  int inputs, outputs;
  const float *mean, *bias_mean;
  const float *variance, *bias_variance;  // `variance` is null for point weights
  const float* drawn_std;                 // (outputs, padded inputs), only to draw whole weights
  const uint64_t* read;  // one bit per input: whether any of its weights is not zero
  bool noisy;
  bool exact;                         // winners follow, which a rough square root could flip
  bool rectify;                       // applies the ReLU that follows
  const ScatteredWeights* scattered;  // for one row, in place of the matrices; null unless sparse
  const PackedWeights* packed;        // for one row; null if that always needs float32
  const SampledWeights* sampled;      // for many rows; likewise
  Budget budget;
};

// A worker's temporary memory, sized for the widest layer.
struct Scratch {
  float* codes;                                            // (samples, units)
  float* products;                                         // (samples, twice the units)
  uint64_t* masks;                                         // (samples or inputs, blocks)
  float* sample_scale;                                     // (samples)
  float *square, *spent;                                   // (inputs, units)
  int16_t *centre_codes, *remainder_codes, *factor_codes;  // (inputs, units)
  float *centre_step, *factor_step;                        // (inputs, blocks)
  float *centre, *base_mean, *base_variance;               // (units)
  float *deviation_step, *square_step;                     // (blocks)
  float *deviation_scale, *square_scale;                   // (blocks), the reciprocals of the steps
  float* sparse;  // (a block of inputs and the outputs, twice kSparseTile)
};

struct Context {
  Scratch scratch;
  int threads;
  bool allow_reduced;
  bool used_reduced;
  bool overflowed;
};

enum class Function { kRelu, kLeakyRelu, kElu, kGelu, kSilu, kTanh, kSigmoid };

struct Kernels {
  int lanes;
  bool has_reduced_precision;

  // These need room for an even number of rows.
  void (*draw_normal)(Noise, uint32_t first_unit, const Rows& out);
  void (*draw_uniform)(Noise, uint32_t first_unit, const Rows& out);

  // The mean and standard deviation of a layer's outputs for each row of a band. Returns one bit
  // per row: whether it used reduced precision.
  uint32_t (*moments)(const DenseWeights&, const Rows& in, const Rows& mean, float* std,
                      const Context&);
  // Draws rows from one input's moments.
  void (*expand)(const DenseWeights&, const float* mean, const float* std, Draws, const Rows& out,
                 Context&);
  void (*dense)(const DenseWeights&, const Rows& in, Draws, const Rows& out, Context&);

  // These work in place.
  void (*activate)(Function, float slope, const Rows&);
  void (*affine)(const float* scale, const float* shift, const Rows&);
  void (*dropout)(float rate, float gain, Draws, const Rows&);
  bool (*scale_and_check)(float factor, const Rows&);  // false if a result is not finite
  void (*softmax)(const Rows&);

  int (*count_positive)(const float* values, int width);
  // Adds the rows of probabilities to `total`, if given, and returns their summed entropies.
  double (*sum_entropies)(const Rows&, double* total);

  void (*to_planes)(const Rows&, const Planes&);
  void (*to_rows)(const Planes&, const Rows&);
  void (*repeat)(const float* values, const Planes&);

  // The same noise as in rows, in the form that each layer takes it.
  void (*draw_normal_planes)(Noise, const Planes& out);
  void (*draw_winners)(const Winners&, Noise, const Planes& out);
  void (*draw_kernels)(const ConvolutionWeights&, Noise, const Planes& out);

  // These return whether their results are finite.
  bool (*expand_planes)(const float* mean, const float* std, bool rectify, const Planes& draws,
                        const Planes& out);
  bool (*sparse)(const SparseWeights&, const SparseInput&, const Planes& draws, const Planes& out,
                 float* room);
  bool (*convolve)(const ConvolutionWeights&, const Planes& padded_in, const Planes& draws,
                   const Planes& out, int threads);
  bool (*winners)(const Winners&, const Planes& draws, const Planes&);

  bool (*scale_planes)(float factor, const Planes&);

  // Adds the softmax of each sample to `total`, and returns their summed entropies. It overwrites
  // the logits.
  double (*tally_planes)(const Planes& logits, double* total);
  void (*pad_maps)(const Window&, const Planes& in, const Planes& out);
  void (*max_pool)(const Window&, const Planes& in, const Planes& out);
};

EDGEBAYES_DECLARE_PER_LEVEL(extern const Kernels kKernels)

}  // namespace edgebayes::head
