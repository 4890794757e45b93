#include "head/draws.h"

#include "head/workspace.h"

namespace edgebayes::head {
namespace {

// Draws pieces small enough for the L1 cache, and passes each row of a piece to
// `write(draws, first unit, count, target)`.
template <class Draw, class Write>
void fill(const DrawRequest& request, Draw draw, float* out, Write write) {
  constexpr int kRows = 4;
  constexpr size_t kUnits = 1024;
  float* room = Workspace::borrow(1, {room_for(kRows, kUnits), 0, 0})->activations[0];
  for (int sample = 0; sample < request.samples; sample += kRows) {
    for (size_t unit = 0; unit < request.width; unit += kUnits) {
      const Rows piece = rows_in(room, std::min(kRows, request.samples - sample),
                                 std::min(kUnits, request.width - unit));
      draw({request.key, sample}, unit, piece);
      for (int row = 0; row < piece.count; ++row) {
        write(row_of(piece, row), unit, piece.width, out + (sample + row) * request.width + unit);
      }
    }
  }
}

void copy(const float* draws, size_t, int count, float* target) {
  std::copy_n(draws, count, target);
}

}  // namespace

void draw_uniform(const DrawRequest& request, float* out) {
  fill(request, EDGEBAYES_DISPATCH(kKernels).draw_uniform, out, copy);
}

void draw_normal(const DrawRequest& request, float* out) {
  fill(request, EDGEBAYES_DISPATCH(kKernels).draw_normal, out, copy);
}

void draw_weights(const DrawRequest& request, const float* mean, const float* std, float* out) {
  fill(request, EDGEBAYES_DISPATCH(kKernels).draw_normal, out,
       [=](const float* draws, size_t unit, int count, float* target) {
         for (int at = 0; at < count; ++at)
           target[at] = mean[unit + at] + std[unit + at] * draws[at];
       });
}

}  // namespace edgebayes::head
