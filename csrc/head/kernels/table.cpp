// The kernels of one level.
#include "head/kernels/dense.h"
#include "head/kernels/elementwise.h"
#include "head/kernels/maps.h"
#include "head/kernels/noise.h"
#include "head/kernels/sparse.h"
#include "head/kernels/winners.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

const Kernels kKernels = {kLanes,          kHasReducedPrecision,
                          draw_normal,     draw_uniform,
                          moments,         expand,
                          dense,           activate,
                          affine,          dropout,
                          scale_and_check, softmax,
                          count_positive,  sum_entropies,
                          to_planes,       to_rows,
                          repeat,          draw_normal_planes,
                          draw_winners,    draw_kernels,
                          expand_planes,   sparse,
                          convolve,        winners,
                          scale_planes,    tally_planes,
                          pad_maps,        max_pool};

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
