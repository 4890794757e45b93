// The second layout of activations, and the layers that run in it. Like kernels.h, plain data.
//
// In `Rows` a vector holds neighbouring units of one sample. In `Planes` it holds one unit of
// neighbouring samples, so a layer may pick its inputs in any pattern and still fill every lane.
#pragma once

#include <cstddef>
#include <cstdint>

namespace edgebayes::head {

// Each plane is `width` vectors, for as many of the `count` samples as a vector has lanes. Spare
// lanes are finite. Spare units, up to `padded(width)`, may be written but hold anything.
struct Planes {
  float* data;
  size_t stride;
  int count;
  int width;
};

constexpr int kMostLanes = 16;  // of any level
constexpr int kMostUnits = 16;  // in a block of winners

// The values are (blocks, units, positions).
struct Winners {
  int units, positions;
};

// How a window moves along one axis of a map.
struct Axis {
  int length, size, stride, padding;
};

static constexpr int padded_length(const Axis& axis) { return axis.length + 2 * axis.padding; }
static constexpr int places(const Axis& axis) {
  return (padded_length(axis) - axis.size) / axis.stride + 1;
}

struct Window {
  int channels;
  Axis down, across;
};

static constexpr int positions(const Window& it) { return places(it.down) * places(it.across); }
static constexpr int taps_in(const Window& it) {
  return it.channels * it.down.size * it.across.size;
}
static constexpr int padded_units(const Window& it) {
  return it.channels * padded_length(it.down) * padded_length(it.across);
}

struct MaxPool {
  Window window;
};

// One weight of every output's kernel, and how far from the window's corner its input lies.
struct Tap {
  int weight, offset;
};

struct ConvolutionWeights {
  Window window;
  int outputs;
  const float *mean, *std;  // the weights and then the biases; `std` is null without noise
  const Tap* taps;          // but for those that are zero in all outputs
  int tap_count;
  const int* corners;  // of the window in the padded maps, at each position
  bool rectify;
};

// A sparse product takes its inputs in blocks, which stay in the L1 cache, and its samples in
// tiles.
constexpr int kSparseBlock = 64, kSparseTile = 48;

// What one input gives to outputs 2p and 2p + 1, which a block of winners keeps or loses together.
struct Link {
  struct {
    float mean, variance;
  } to[2];
};

// The links of a dense layer, block after block of inputs, and within a block pair after pair.
struct SparseWeights {
  int outputs;
  const int* read;  // the pairs of inputs, 2p and 2p + 1, that have a link
  int read_count;
  const Link *biases, *links;
  const uint8_t* sources;  // each link's input, within its block
  const uint8_t* counts;   // the number of links of each block and pair
  bool noisy, rectify;
};

// What a sparse layer is given. It finishes the steps before it as it reads, which saves writing
// out their results.
struct SparseInput {
  Planes values;
  const float *mean, *std;  // if not null, `values` are draws that these turn into samples
  // At most one of these follows: a ReLU, or winners among pairs of inputs with these draws.
  bool rectify;
  Planes contests;
};

constexpr int kBundle = 4;

// The same links input after input, for a single row. Each input's are filled up to whole bundles
// with empty ones, whose targets lie beyond the padded outputs.
struct ScatteredWeights {
  const int* starts;  // each input's first bundle, and the end
  const Link* links;
  const uint16_t* targets;  // each link's first output
};

}  // namespace edgebayes::head
