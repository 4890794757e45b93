// Matrix products that skip the zeros which ReLU and dropout leave in each row.
#pragma once

#include "head/kernels/common.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

template <class Arithmetic>
struct Product {
  Arithmetic arithmetic;
  Rows in;                // 32 bits each, in the arithmetic's encoding
  const uint64_t* masks;  // of the operands that count, for each block of each row
  const typename Arithmetic::Weight* weights;
  Rows out;
};

// The arithmetic of a float32 product.
struct FloatArithmetic {
  using Weight = float;
  using Sum = Floats;
  static constexpr int kOutputs = kLanes;  // per vector of weights

  static Sum product(const float* operand, const Weight* weights) {
    return *operand * load(weights);
  }
  template <int kVectors>
  void finish(const Sum (&sums)[kVectors], int block, float* out) const {
    unrolled<kVectors>([&](int vector) {
      float* at = out + vector * kOutputs;
      store(at, block ? load(at) + sums[vector] : sums[vector]);
    });
  }
};

// One block of inputs times one tile of outputs, for all rows, while those weights sit in L1.
template <int kVectors, class Arithmetic>
[[gnu::flatten]] void multiply_block(const Product<Arithmetic>& given, int start, int block) {
  constexpr int kWidth = kVectors * Arithmetic::kOutputs;
  const auto [arithmetic, in, masks, all_weights, out] = given;
  const auto* weights =
      opaque(all_weights + size_t(start) * padded(in.width) + size_t(block) * kBlock * kWidth);
  const size_t blocks = blocks_in(in.width);
  for (int row = 0; row < in.count; ++row) {
    const float* operands = opaque(row_of(in, row) + block * kBlock);
    typename Arithmetic::Sum sums[kVectors] = {};
    for (uint64_t mask = masks[row * blocks + block]; mask; mask &= mask - 1) {
      const size_t input = __builtin_ctzll(mask);
      const auto* line = opaque(weights + input * kWidth);
      unrolled<kVectors>([&](int vector) {
        sums[vector] += Arithmetic::product(operands + input, line + vector * Arithmetic::kOutputs);
      });
    }
    arithmetic.finish(sums, block, row_of(out, row) + start);
  }
}

template <class Arithmetic>
void multiply(const Product<Arithmetic>& product, int threads = 1) {
  constexpr int kTile = kTileVectors * Arithmetic::kOutputs;
  const int outputs = padded(product.out.width), blocks = blocks_in(product.in.width);
  parallel_for((outputs + kTile - 1) / kTile, threads, [&](int tile, int) {
    const int start = tile * kTile;
    with_constant<kTileVectors>((outputs - start) / Arithmetic::kOutputs, [&](auto vectors) {
      for (int block = 0; block < blocks; ++block)
        multiply_block<vectors.value>(product, start, block);
    });
  });
}

// Marks the nonzero values of a row, and calls `visit(vector, block, column)` on the way.
template <class Visit>
inline void scan_row(const float* values, int width, uint64_t* masks, Visit visit) {
  const int columns = padded(width);
  for (int block = 0; block < blocks_in(width); ++block) {
    uint64_t mask = 0;
    const auto scan = [&](int from, int to) {
#pragma GCC unroll 16
      for (int offset = from; offset < to; offset += kLanes) {
        const Floats vector = load(values + block * kBlock + offset);
        mask |= uint64_t{nonzero_lanes(vector)} << offset;
        visit(vector, block, block * kBlock + offset);
      }
    };
    scan(0, kNarrow);
    if (columns > kNarrow) scan(kNarrow, 32);
    if (columns > block * kBlock + 32) scan(32, kBlock);
    masks[block] = mask;
  }
}

// With few outputs, a skipped input saves less than finding it costs, and a lane for each output
// would leave many idle. So a vector takes four inputs for each of its outputs. This computes the
// lanes of one vector of outputs, from `start` on.
template <int kRows, int kVectors>
inline void multiply_narrow_rows(const Rows in, const float* weights, const Rows out, int start) {
  Floats sums[kRows][4] = {};
  for (int input = 0; input < in.width; input += 4) {
    unrolled<kRows>([&](int row) {
      const Floats operands = repeat_four(row_of(in, row) + input);
      unrolled<kVectors>([&](int vector) {
        sums[row][vector] +=
            operands * load(weights + input * kNarrow + 4 * start + vector * kLanes);
      });
    });
  }
  unrolled<kRows>([&](int row) {
    store(row_of(out, row) + start, add_neighbours(add_neighbours(sums[row][0], sums[row][1]),
                                                   add_neighbours(sums[row][2], sums[row][3])));
  });
}

template <int kVectors>
[[gnu::flatten]] void multiply_narrow(const Rows& all_in, const float* weights, const Rows& all_out,
                                      int start) {
  constexpr int kRows = kLanes == 16 ? 5 : kVectors == 1 ? 8 : 12 / kVectors;
  const Rows in = all_in, out = all_out;
  int row = 0;
  for (; row + kRows <= in.count; row += kRows) {
    multiply_narrow_rows<kRows, kVectors>(slice(in, row, kRows), weights, slice(out, row, kRows),
                                          start);
  }
  for (; row < in.count; ++row) {
    multiply_narrow_rows<1, kVectors>(slice(in, row, 1), weights, slice(out, row, 1), start);
  }
}

// `in @ weights` in float32, over the inputs marked in `read`. `masks` is scratch.
inline void multiply_floats(const Rows& in, const float* weights, const uint64_t* read,
                            const Rows& out, uint64_t* masks, int threads) {
  if (out.width > kNarrow) {
    for (int row = 0; row < in.count; ++row) {
      uint64_t* mask = masks + row * blocks_in(in.width);
      scan_row(row_of(in, row), in.width, mask, [](auto...) {});
      for (int block = 0; block < blocks_in(in.width); ++block) mask[block] &= read[block];
    }
    return multiply<FloatArithmetic>({{}, in, masks, weights, out}, threads);
  }
  for (int start = 0; start < kNarrow; start += kLanes) {
    // The padding is written too.
    const int lanes_used = out.width > start ? 4 * (out.width - start) : 1;
    with_constant<4>((lanes_used + kLanes - 1) / kLanes, [&](auto vectors) {
      multiply_narrow<vectors.value>(in, weights, out, start);
    });
  }
}

inline void square_rows(const Rows in, float* out) {
  for (int row = 0; row < in.count; ++row) {
    for (int column = 0; column < padded(in.width); column += kLanes) {
      const Floats values = load(row_of(in, row) + column);
      store(out + row * in.stride + column, values * values);
    }
  }
}

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
