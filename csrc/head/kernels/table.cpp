// The kernels of one level.
#include "head/kernels/dense.h"
#include "head/kernels/elementwise.h"
#include "head/kernels/noise.h"

namespace edgebayes::head::EDGEBAYES_LEVEL {

const Kernels kKernels = {kLanes,          kHasReducedPrecision,
                          draw_normal,     draw_uniform,
                          moments,         expand,
                          dense,           activate,
                          affine,          dropout,
                          scale_and_check, softmax,
                          count_positive,  sum_entropies};

}  // namespace edgebayes::head::EDGEBAYES_LEVEL
