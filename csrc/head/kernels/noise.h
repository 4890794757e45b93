// The counter-based generator. A draw depends only on the layer's key, the sample and the unit,
// so threads and vector widths cannot change it. Samples 2p and 2p + 1 are drawn together.
#pragma once

#include "head/kernels/common.h"
#include "head/mix.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

struct RandomWords {
  Bits first, second;
};

// Successive vectors of random words, whose high bits are the best, along one pair of samples.
class WordStream {
 public:
  WordStream(Noise noise, int row, uint32_t first_unit) {
    const uint64_t key = mix(noise.key, (noise.first_sample + row) / 2);
    counter_ = lane_indices() * kGolden + (first_unit * kGolden + static_cast<uint32_t>(key));
    salt_ = splat(static_cast<uint32_t>(key >> 32));
  }

  // Instead, along two units at a time: each half of a vector has the pairs of a plane's samples.
  static WordStream along_plane(Noise noise, int row) {
    WordStream stream(noise, row, 0);
    stream.step_ = 2 * kGolden;
    uint64_t keys[kLanes / 2];
    for (int pair = 0; pair < kLanes / 2; ++pair)
      keys[pair] = mix(noise.key, (noise.first_sample + row) / 2 + pair);
    const Floats halves = load(keys);
    stream.counter_ = Bits(unzip<0>(halves, halves)) + lane_indices() / (kLanes / 2) * kGolden;
    stream.salt_ = Bits(unzip<1>(halves, halves));
    return stream;
  }

  RandomWords next() {
    Bits bits = (counter_ ^ (counter_ >> 16)) * 0x21f0aaadu;
    bits = (bits ^ (bits >> 15) ^ salt_) * 0x735a2d97u;
    counter_ += step_;
    return {bits, (bits ^ (bits >> 15)) * 0x846ca68bu};
  }

 private:
  static constexpr uint32_t kGolden = 0x9e3779b9;
  Bits counter_, salt_;
  uint32_t step_ = kLanes * kGolden;
};

inline Floats to_uniform(Bits word) { return to_floats(Ints(word >> 8)) * 0x1p-24f; }

// -2 log(u) for u in (0, 1], to a relative 1e-5. With 31 bits of u, draws reach 6.5.
inline Floats squared_radius(Bits word) {
  const auto [mantissa, exponent] = split_binade(to_floats(Ints((word >> 1) | 1)) * 0x1p-31f);
  const Floats excess = mantissa - 1;
  return exponent * (-2 * kLog2) + excess * polynomial(excess, -2.0000111f, 0.99982805f,
                                                       -0.66496485f, 0.5071838f, -0.44338257f,
                                                       0.2932541f);
}

// The Box-Muller transform: the word's top bit picks a half plane, and the rest an angle in it.
inline void store_normal_pair(Floats squared, Bits word, float* even, float* odd) {
  const Floats radius = Floats(Bits(sqrt(abs(squared))) | (word & 0x80000000u));
  const Floats turn = to_floats(Ints(word + word)) * 0x1p-31f, square = turn * turn;
  store(even, radius * polynomial(square, 0.99999329f, -1.2334845f, 0.25258009f, -0.019095614f));
  store(odd,
        radius * turn * polynomial(square, 1.570791f, -0.64589284f, 0.079434316f, -0.0043330758f));
}

inline void store_words(WordStream& stream, float* even, float* odd) {
  const auto [first, second] = stream.next();
  store(even, first);
  store(odd, second);
}

inline void store_uniforms(WordStream& stream, float* even, float* odd) {
  const auto [first, second] = stream.next();
  store(even, to_uniform(first));
  store(odd, to_uniform(second));
}

// Short loops rather than one: a single chain of dependent operations this long would leave most
// of the processor idle.
template <class ForEachPair>
inline void words_to_normals(ForEachPair for_each_pair) {
  for_each_pair([](float* even, float*) { store(even, squared_radius(load<Bits>(even))); });
  for_each_pair(
      [](float* even, float* odd) { store_normal_pair(load(even), load<Bits>(odd), even, odd); });
}

inline void draw_normal(Noise noise, uint32_t first_unit, const Rows& rows) {
  const Rows out = rows;
  const int width = padded(out.width);
  const int rows_at_once = width >= 512 ? 2 : 1024 / width & ~1;
  const auto for_each_pair = [&](int start, int end, auto body) {
    for (int row = start; row < end; row += 2) {
      float *even = row_of(out, row), *odd = row_of(out, row + 1);
      for (int column = 0; column < width; column += kLanes) body(even + column, odd + column);
    }
  };
  for (int start = 0; start < out.count; start += rows_at_once) {
    const int end = least(start + rows_at_once, out.count);
    for (int row = start; row < end; row += 2) {
      WordStream stream(noise, row, first_unit);
      for_each_pair(row, row + 2, [&](float* even, float* odd) { store_words(stream, even, odd); });
    }
    words_to_normals([&](auto body) { for_each_pair(start, end, body); });
  }
}

inline void draw_uniform(Noise noise, uint32_t first_unit, const Rows& rows) {
  const Rows out = rows;
  for (int row = 0; row < out.count; row += 2) {
    WordStream stream(noise, row, first_unit);
    for (int column = 0; column < padded(out.width); column += kLanes) {
      store_uniforms(stream, row_of(out, row) + column, row_of(out, row + 1) + column);
    }
  }
}

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
