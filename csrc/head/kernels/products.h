// Matrix products that skip the zeros which ReLU and dropout leave in each row.
#pragma once

#include "head/kernels/common.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

// Rows of 32-bit operands, with a mask of the ones that count for each block of each row.
struct SparseRows {
  Rows rows;
  const uint64_t* masks;
};

// The arithmetic of a float32 product.
struct FloatArithmetic {
  using Weight = float;
  using Sum = Floats;
  static constexpr int kOutputs = kLanes;  // per vector of weights

  static Sum product(const float* operand, const Weight* weights) {
    return *operand * load(weights);
  }
  void finish(Sum sum, int block, float* out) const { store(out, block ? load(out) + sum : sum); }
};

// One block of inputs times one tile of outputs, for all rows, while those weights sit in L1.
template <int kVectors, class Arithmetic>
void multiply_block(const Arithmetic arithmetic, const SparseRows in, int block,
                    const typename Arithmetic::Weight* weights, float* out, size_t out_stride) {
  constexpr int kWidth = kVectors * Arithmetic::kOutputs;
  constexpr int kLines = kBlock * kVectors * kVectorBytes / 64;
  const int blocks = blocks_in(in.rows.width);
  const int lines_per_row = in.rows.count >= 8 ? (kLines + in.rows.count - 1) / in.rows.count : 0;
  uintptr_t ahead = reinterpret_cast<uintptr_t>(weights) + kLines * 64;

  for (int row = 0; row < in.rows.count; ++row, out += out_stride) {
    for (int line = 0; line < lines_per_row; ++line, ahead += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
    }
    const float* operands = row_of(in.rows, row) + block * kBlock;
    typename Arithmetic::Sum sums[kVectors] = {};
    for (uint64_t mask = in.masks[row * blocks + block]; mask; mask &= mask - 1) {
      const size_t input = __builtin_ctzll(mask);
      const auto* line = weights + input * kWidth;
#pragma GCC unroll 16
      for (int vector = 0; vector < kVectors; ++vector) {
        sums[vector] += Arithmetic::product(operands + input, line + vector * Arithmetic::kOutputs);
      }
    }
#pragma GCC unroll 16
    for (int vector = 0; vector < kVectors; ++vector) {
      arithmetic.finish(sums[vector], block, out + vector * Arithmetic::kOutputs);
    }
  }
}

template <class Arithmetic>
void multiply(const Arithmetic& arithmetic, const SparseRows& in,
              const typename Arithmetic::Weight* weights, const Rows& out, int threads = 1) {
  constexpr int kTile = kTileVectors * Arithmetic::kOutputs;
  const int inputs = padded(in.rows.width), outputs = padded(out.width);
  parallel_for((outputs + kTile - 1) / kTile, threads, [&](int tile, int) {
    const int start = tile * kTile, width = least(kTile, outputs - start);
    with_constant<kTileVectors>(width / Arithmetic::kOutputs, [&](auto vectors) {
      for (int block = 0; block < blocks_in(inputs); ++block) {
        const size_t offset = size_t(start) * inputs + size_t(block) * kBlock * width;
        multiply_block<vectors.value>(arithmetic, in, block, weights + offset, out.data + start,
                                      out.stride);
      }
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

// With few outputs, a skipped input saves less than finding it costs: take several rows at a time.
template <int kRows>
void multiply_narrow(const Rows in, int first, const float* weights, const Rows out) {
  constexpr int kVectors = kNarrow / kLanes;
  Floats sums[kRows][kVectors] = {};
  const float* operands = row_of(in, first);
  for (int input = 0; input < in.width; ++input) {
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 16
      for (int vector = 0; vector < kVectors; ++vector) {
        sums[row][vector] +=
            operands[row * in.stride + input] * load(weights + input * kNarrow + vector * kLanes);
      }
    }
  }
#pragma GCC unroll 16
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 16
    for (int vector = 0; vector < kVectors; ++vector) {
      store(row_of(out, first + row) + vector * kLanes, sums[row][vector]);
    }
  }
}

// out = in @ weights in float32. `masks` is scratch.
inline void multiply_floats(const Rows& in, const float* weights, const Rows& out, uint64_t* masks,
                            int threads = 1) {
  if (out.width <= kNarrow) {
    constexpr int kRows = 10 * kLanes / kNarrow;
    for (int row = 0; row < in.count; row += kRows) {
      with_constant<kRows>(in.count - row,
                           [&](auto rows) { multiply_narrow<rows.value>(in, row, weights, out); });
    }
    return;
  }
  for (int row = 0; row < in.count; ++row) {
    scan_row(row_of(in, row), in.width, masks + row * blocks_in(in.width), [](Floats, int, int) {});
  }
  multiply(FloatArithmetic{}, {in, masks}, weights, out, threads);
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
