// Convolution and pooling. Each lane has its own sample's maps and kernels.
#pragma once

#include "head/kernels/planes.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

// A tile of sums fills the registers, and its weights for one block of taps half the L1 cache.
constexpr int kTileMaps = kLanes == 16 ? 4 : 3, kTilePositions = kLanes == 16 ? 6 : 4;
constexpr int kTapBlock = 100;

inline void draw_kernels(const ConvolutionWeights& layer, Noise noise, const Planes& out) {
  draw_normal_planes(noise, out);
  for (int plane = 0; plane < planes_of(out); ++plane) {
    for (int weight = 0; weight < out.width; ++weight) {
      float* at = unit_of(out, plane, weight);
      store(at, layer.mean[weight] + layer.std[weight] * load(at));
    }
  }
}

// The weights and then the biases of one plane.
struct DrawnKernels {
  const float* values;
  Floats operator[](size_t index) const { return load(values + index * kLanes); }
};

struct PointKernels {
  const float* values;
  Floats operator[](size_t index) const { return splat(values[index]); }
};

// Maps `first` to `first + kMaps` of one plane. Returns whether they are finite.
template <int kMaps, class Weights>
[[gnu::flatten]] bool convolve_maps(const ConvolutionWeights& given, const Weights weights,
                                    const float* in, int first, float* out) {
  const ConvolutionWeights layer = given;
  const int count = positions(layer.window);
  const size_t kernel = taps_in(layer.window), biases = layer.outputs * kernel;
  FiniteCheck check;
  for (int start = 0; start == 0 || start < layer.tap_count; start += kTapBlock) {
    const int end = least(start + kTapBlock, layer.tap_count);
    for (int position = 0; position < count; position += kTilePositions) {
      // The last tile repeats the last position.
      const auto place = [&](int at) { return least(position + at, count - 1); };
      const auto target = [&](int map, int at) {
        return out + (size_t(first + map) * count + place(at)) * kLanes;
      };
      const float* corners[kTilePositions];
      Floats sums[kMaps][kTilePositions];
      const auto for_each_sum = [&](auto body) {
        unrolled<kMaps>([&](int map) {
          unrolled<kTilePositions>([&](int at) { body(sums[map][at], map, at); });
        });
      };
      unrolled<kTilePositions>(
          [&](int at) { corners[at] = opaque(in + size_t(layer.corners[place(at)]) * kLanes); });
      if (start == 0) {
        for_each_sum([&](Floats& sum, int map, int) { sum = weights[biases + first + map]; });
      } else {
        for_each_sum([&](Floats& sum, int map, int at) { sum = load(target(map, at)); });
      }
      for (const Tap* tap = layer.taps + start; tap < layer.taps + end; ++tap) {
        Floats factors[kMaps];
        unrolled<kMaps>(
            [&](int map) { factors[map] = weights[(first + map) * kernel + tap->weight]; });
        unrolled<kTilePositions>([&](int at) {
          const Floats value = in_register(load(corners[at] + size_t(tap->offset) * kLanes));
          unrolled<kMaps>([&](int map) { sums[map][at] += factors[map] * value; });
        });
      }
      if (end == layer.tap_count) {
        const Floats floor = floor_for(layer.rectify);
        for_each_sum([&](Floats& sum, int, int) { sum = max(floor, check(sum)); });
      }
      for_each_sum([&](Floats& sum, int map, int at) { store(target(map, at), sum); });
    }
  }
  return check.passed();
}

// `in` is padded already. Returns whether the outputs are finite.
inline bool convolve(const ConvolutionWeights& layer, const Planes& in, const Planes& drawn,
                     const Planes& out, int threads) {
  const int tiles = (layer.outputs + kTileMaps - 1) / kTileMaps;
  const double cost = 0.5 * layer.tap_count * out.width * out.count;
  bool finite = true;
  parallel_for(planes_of(out) * tiles, threads_for(cost, threads), [&](int task, int) {
    const int plane = task / tiles, first = task % tiles * kTileMaps;
    with_constant<kTileMaps>(layer.outputs - first, [&](auto maps) {
      const auto with = [&](auto weights) {
        return convolve_maps<decltype(maps)::value>(layer, weights, unit_of(in, plane), first,
                                                    unit_of(out, plane));
      };
      if (layer.std ? with(DrawnKernels{unit_of(drawn, plane)}) : with(PointKernels{layer.mean})) {
        return;
      }
      __atomic_store_n(&finite, false, __ATOMIC_RELAXED);
    });
  });
  return finite;
}

inline void pad_maps(const Window& window, const Planes& in, const Planes& out) {
  const auto [channels, down, across] = window;
  for (int plane = 0; plane < planes_of(in); ++plane) {
    const float* source = unit_of(in, plane);
    float* target = unit_of(out, plane);
    for (int channel = 0; channel < channels; ++channel) {
      for (int y = -down.padding; y < down.length + down.padding; ++y) {
        for (int x = -across.padding; x < across.length + across.padding; ++x, target += kLanes) {
          const bool inside = y >= 0 && y < down.length && x >= 0 && x < across.length;
          store(target, inside ? load(source) : Floats{});
          source += inside ? kLanes : 0;
        }
      }
    }
  }
}

// A place in the padding stands for the nearest one in the map, which is in the same window.
inline int nearest_in(const Axis& axis, int place, int offset) {
  const int at = place * axis.stride - axis.padding + offset;
  return at < 0 ? 0 : least(at, axis.length - 1);
}

[[gnu::flatten]] inline void max_pool(const Window& window, const Planes& in, const Planes& out) {
  const Axis down = window.down, across = window.across;
  const int height = places(down), width = places(across);
  const auto pool = [&](int rows, int columns) {
    for (int plane = 0; plane < planes_of(in); ++plane) {
      float* target = unit_of(out, plane);
      for (int channel = 0; channel < window.channels; ++channel) {
        const float* map = unit_of(in, plane, channel * down.length * across.length);
        for (int y = 0; y < height; ++y) {
          for (int x = 0; x < width; ++x, target += kLanes) {
            Floats peak = splat(-__builtin_inff());
            for (int row = 0; row < rows; ++row) {
              const float* line = map + size_t(nearest_in(down, y, row)) * across.length * kLanes;
              for (int column = 0; column < columns; ++column) {
                peak = max(peak, load(line + nearest_in(across, x, column) * kLanes));
              }
            }
            store(target, peak);
          }
        }
      }
    }
  };
  // As constants, so that the loops of the usual windows unroll.
  if (down.size == 2 && across.size == 2) return pool(2, 2);
  if (down.size == 3 && across.size == 3) return pool(3, 3);
  pool(down.size, across.size);
}

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
