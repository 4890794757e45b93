// Matrix products that skip the zeros which ReLU and dropout leave in each row.
#pragma once

#include "head/kernels/common.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

// What the products of a layer's mean and variance share: the layout of operands and results,
// and a mask of the nonzero operands for each block of each row.
struct Layout {
  Rows in, out;
  const uint64_t* masks;
};

template <class Arithmetic>
struct Product {
  Arithmetic arithmetic;
  const float* operands;  // 32 bits each, in the arithmetic's encoding
  const typename Arithmetic::Weight* weights;
  float* out;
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
template <int kVectors, int kProducts, class Arithmetic>
[[gnu::flatten]] void multiply_block(const Layout& layout, const Product<Arithmetic>* given,
                                     int start, int block) {
  constexpr int kWidth = kVectors * Arithmetic::kOutputs;
  constexpr int kBytes = kBlock * kVectors * kVectorBytes;
  const Rows in = layout.in;
  const size_t out_stride = layout.out.stride, blocks = blocks_in(in.width);
  const uint64_t* masks = layout.masks + block;
  Product<Arithmetic> products[kProducts];
  unrolled<kProducts>([&](int index) {
    products[index] = given[index];
    products[index].operands += block * kBlock;
    products[index].weights += size_t(start) * padded(in.width) + size_t(block) * kBlock * kWidth;
    products[index].out += start;
  });

  for (int row = 0; row < in.count; ++row) {
    typename Arithmetic::Sum sums[kProducts][kVectors] = {};
    for (uint64_t mask = masks[row * blocks]; mask; mask &= mask - 1) {
      const size_t input = __builtin_ctzll(mask);
      unrolled<kProducts>([&](int index) {
        const auto* weights = products[index].weights + input * kWidth;
        unrolled<kVectors>([&](int vector) {
          sums[index][vector] += Arithmetic::product(products[index].operands + input,
                                                     weights + vector * Arithmetic::kOutputs);
        });
      });
    }
    unrolled<kProducts>([&](int index) {
      Product<Arithmetic>& product = products[index];
      // The first 32 rows fetch the next block between them.
      const uintptr_t ahead = uintptr_t(product.weights) + kBytes + row * (kBytes / 32);
      if (row < 32 && in.count > 1) {
        unrolled<(kBytes / 32 + 63) / 64>(
            [&](int line) { __builtin_prefetch(reinterpret_cast<void*>(ahead + 64 * line)); });
      }
      unrolled<kVectors>([&](int vector) {
        product.arithmetic.finish(sums[index][vector], block,
                                  product.out + vector * Arithmetic::kOutputs);
      });
      product.operands += in.stride;
      product.out += out_stride;
    });
  }
}

// Runs one or two products. Where the tile is narrow, two share one walk over the masks.
template <class Arithmetic>
void multiply(const Layout& layout, const Product<Arithmetic>* products, int count,
              int threads = 1) {
  constexpr int kTile = kTileVectors * Arithmetic::kOutputs;
  const int outputs = padded(layout.out.width), blocks = blocks_in(layout.in.width);
  parallel_for((outputs + kTile - 1) / kTile, threads, [&](int tile, int) {
    const int start = tile * kTile;
    with_constant<kTileVectors>((outputs - start) / Arithmetic::kOutputs, [&](auto vectors) {
      constexpr int kVectors = vectors.value, kTogether = 2 * kVectors <= kTileVectors ? 2 : 1;
      const auto run = count == kTogether ? multiply_block<kVectors, kTogether, Arithmetic>
                                          : multiply_block<kVectors, 1, Arithmetic>;
      for (int index = 0; index < count; index += kTogether) {
        for (int block = 0; block < blocks; ++block) run(layout, products + index, start, block);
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
[[gnu::flatten]] void multiply_narrow(const Layout& layout, const Product<FloatArithmetic> product,
                                      int first) {
  constexpr int kVectors = kNarrow / kLanes;
  const size_t in_stride = layout.in.stride, out_stride = layout.out.stride;
  Floats sums[kRows][kVectors] = {};
  for (int input = 0; input < layout.in.width; ++input) {
    const float* operands = product.operands + first * in_stride + input;
    unrolled<kRows>([&](int row) {
      unrolled<kVectors>([&](int vector) {
        sums[row][vector] += FloatArithmetic::product(
            operands + row * in_stride, product.weights + input * kNarrow + vector * kLanes);
      });
    });
  }
  unrolled<kRows>([&](int row) {
    unrolled<kVectors>([&](int vector) {
      store(product.out + (first + row) * out_stride + vector * kLanes, sums[row][vector]);
    });
  });
}

// Runs products in float32, skipping the operands where `in` is zero. `masks` is scratch.
inline void multiply_floats(const Rows& in, const Rows& out, uint64_t* masks,
                            const Product<FloatArithmetic>* products, int count, int threads) {
  const Layout layout{in, out, masks};
  if (out.width > kNarrow) {
    for (int row = 0; row < in.count; ++row) {
      scan_row(row_of(in, row), in.width, masks + row * blocks_in(in.width), [](auto...) {});
    }
    return multiply(layout, products, count, threads);
  }
  constexpr int kRows = 10 * kLanes / kNarrow;
  for (int index = 0; index < count; ++index) {
    for (int row = 0; row < in.count; row += kRows) {
      with_constant<kRows>(in.count - row, [&](auto rows) {
        multiply_narrow<rows.value>(layout, products[index], row);
      });
    }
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
