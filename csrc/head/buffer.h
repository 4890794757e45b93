// Memory for the kernels.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <vector>

#include "head/kernels.h"

namespace edgebayes::head {

// Owns zeroed arrays that start on a cache line and never move.
class Arena {
 public:
  template <class Value>
  Value* allocate(size_t count) {
    const size_t bytes = (count * sizeof(Value) / kAlignment + 1) * kAlignment;
    Memory memory(std::aligned_alloc(kAlignment, bytes));
    if (!memory) throw std::bad_alloc();
    std::memset(memory.get(), 0, bytes);
    return static_cast<Value*>(arrays_.emplace_back(std::move(memory)).get());
  }

  template <class Value>
  const Value* copy(const std::vector<Value>& values) {
    Value* array = allocate<Value>(values.size());
    std::copy(values.begin(), values.end(), array);
    return array;
  }

  // An array for one value per unit of a layer, padding included.
  float* per_unit(int width, const float* values = nullptr) {
    float* array = allocate<float>(padded(width));
    if (values) std::memcpy(array, values, width * sizeof(float));
    return array;
  }

 private:
  static constexpr size_t kAlignment = 64;
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  using Memory = std::unique_ptr<void, Free>;
  std::vector<Memory> arrays_;
};

// Rows a power of two apart would compete for the same few cache sets.
inline size_t stride_for(int width) { return padded(width) + (padded(width) % 128 ? 0 : 16); }

inline Rows rows_in(float* data, int count, int width) {
  return {data, stride_for(width), count, width};
}

inline Planes planes_in(float* data, int count, int width, int lanes) {
  return {data, size_t(padded(width) + 1) * lanes, count, width};
}

// Copies in a contiguous (count, width) array, and zeroes the padding.
inline void read_rows(const float* source, const Rows& rows) {
  for (int row = 0; row < rows.count; ++row, source += rows.width) {
    std::memcpy(row_of(rows, row), source, rows.width * sizeof(float));
    std::memset(row_of(rows, row) + rows.width, 0,
                (padded(rows.width) - rows.width) * sizeof(float));
  }
}

inline void write_rows(const Rows& rows, float* target) {
  for (int row = 0; row < rows.count; ++row, target += rows.width) {
    std::memcpy(target, row_of(rows, row), rows.width * sizeof(float));
  }
}

}  // namespace edgebayes::head
