#include "head/plan.h"

#include <optional>
#include <stdexcept>
#include <string>

#include "head/budget.h"
#include "head/packing.h"
#include "head/pruned.h"

namespace edgebayes::head {
namespace {

// Planes hold kMostLanes samples however few are asked for, so this many draws take 512 MiB.
constexpr size_t kMostPlaneDraws = 1 << 23;
// Heads with more values in a pass than this take their samples one vector at a time.
constexpr size_t kLargePass = 1 << 20;

bool is_relu(const std::vector<Layer>& layers, size_t index) {
  const auto* activation =
      index < layers.size() ? std::get_if<Activation>(&layers[index]) : nullptr;
  return activation && activation->function == Function::kRelu;
}

// The size that splits the samples into the fewest chunks most equally, in multiples of `unit`.
int chunk_for(int samples, int most, int unit) {
  const int chunks = (samples + most - 1) / most;
  return unit * ((samples + unit * chunks - 1) / (unit * chunks));
}

// What comes into a layer.
struct Arrival {
  bool sampled = false;  // noise has been drawn
  bool in_planes = false;
  double alive = 1;  // the share of the values that is expected not to be zero
};

// Compares the multiplications of one sample. Rows skip the inputs that are zero in that sample,
// and links the weights that are zero in all. The factors are measured.
bool is_cheaper_sparse(const Dense& layer, const Pattern& pattern, const Arrival& arrival) {
  if (std::max(layer.inputs, layer.outputs) > kWidestSparse) return false;
  const double weights = double(layer.inputs) * layer.outputs, linked = 2. * pattern.links;
  const double transposing = 4. * (layer.inputs + layer.outputs);
  const double alive = arrival.alive * pattern.read.size();
  const double in_rows = layer.outputs <= kNarrow
                             ? 1.3 * weights
                             : 0.85 * alive * (padded(layer.outputs) + 32) + 0.1 * weights;
  if (arrival.in_planes) return linked < in_rows + transposing;
  // Rows may get by with 16 bits.
  return linked + transposing < 0.6 * in_rows && linked < weights / 2;
}

// Whether each layer gives planes.
std::vector<bool> choose_layouts(const std::vector<Layer>& layers, bool draw_weights) {
  std::vector<bool> in_planes(layers.size());
  Arrival arrival;
  size_t open = layers.size();  // the first noisy layer, while it may still give either layout
  for (size_t index = 0; index < layers.size(); ++index) {
    const Layer& layer = layers[index];
    if (const auto* dense = std::get_if<Dense>(&layer)) {
      const bool local = !(draw_weights && has_noisy_weights(*dense));
      arrival.in_planes =
          arrival.sampled && local && is_cheaper_sparse(*dense, Pattern(*dense), arrival);
      arrival.alive = 1;
    } else if (const auto* winners = std::get_if<Winners>(&layer)) {
      arrival.in_planes = true;
      arrival.alive = 1. / winners->units;
    } else if (std::holds_alternative<Activation>(layer)) {
      if (is_relu(layers, index)) arrival.alive /= 2;
    } else if (const auto* dropout = std::get_if<Dropout>(&layer)) {
      arrival.in_planes = false;
      arrival.alive *= 1 - dropout->rate;
    } else {
      arrival.in_planes = !std::holds_alternative<Affine>(layer);
      arrival.alive = 1;
    }
    in_planes[index] = arrival.in_planes;

    if (!std::holds_alternative<Activation>(layer)) {
      for (; open < index; ++open) in_planes[open] = arrival.in_planes;
      const auto* dense = std::get_if<Dense>(&layer);
      const bool by_moments = dense && !arrival.sampled && is_noisy(*dense) &&
                              !(draw_weights && has_noisy_weights(*dense));
      open = by_moments ? index : layers.size();
    }
    arrival.sampled |= is_noisy(layer);
  }
  return in_planes;
}

}  // namespace

Plan::Plan(int features, const std::vector<Layer>& layers, const Sampling& sampling,
           const Kernels& kernels)
    : first_noisy(layers.size()), classes(features), widest_shared(features) {
  const int samples = sampling.samples;
  const auto budgets = share_budgets(layers, samples);
  const std::vector<bool> in_planes = choose_layouts(layers, sampling.draw_weights);
  // The budgets hold for dense layers all the way to the logits.
  const size_t after_planes =
      in_planes.rend() - std::find(in_planes.rbegin(), in_planes.rend(), true);
  uses_planes = after_planes > 0;
  bool independent = true;  // no layer has mixed the units' noise yet
  bool can_fuse = false;

  for (size_t index = 0; index < layers.size(); ++index) {
    const Layer& layer = layers[index];
    const bool shared = index <= first_noisy, rectify = is_relu(layers, index + 1);
    const int inputs = classes;
    Step step;
    step.width = inputs;
    step.in_planes = in_planes[index];
    bool takes_planes = step.in_planes;
    if (const auto* dense = std::get_if<Dense>(&layer); dense && !shared && step.in_planes) {
      const Pattern pattern(*dense);
      SparseWeights weights = pack_sparse(*dense, pattern, arena);
      weights.rectify = rectify;
      step.layer = weights;
      step.draws = step.width = dense->outputs;
      widest_sparse = std::max(widest_sparse, step.width);
      bytes_per_row += 1. * samples * pattern.links;
    } else if (dense) {
      Placement placement{sampling.draw_weights, shared, independent, std::nullopt};
      if (kernels.has_reduced_precision && index >= after_planes) placement.budget = budgets[index];
      DenseWeights weights = pack(*dense, placement, kernels.lanes, arena);
      weights.rectify = rectify;
      weights.exact = index < after_planes;
      step.layer = weights;
      step.draws = step.width = dense->outputs;
      if (weights.scattered) widest_sparse = std::max(widest_sparse, step.width);
      takes_planes = false;
      independent = shared;
      if (!shared || weights.noisy)
        widest_dense =
            std::max({widest_dense, step.width, shared && !weights.drawn_std ? 0 : inputs});
      if (weights.drawn_std) widest_sampled = std::max(widest_sampled, inputs);
      bytes_per_row += dense->outputs * (shared ? 2. : 0.25 * samples) * inputs;
    } else if (const auto* convolution = std::get_if<Convolution>(&layer)) {
      ConvolutionWeights weights = pack_convolution(*convolution, arena);
      weights.rectify = rectify;
      step.layer = weights;
      step.width = weights.outputs * positions(weights.window);
      step.draws = weights.outputs * (taps_in(weights.window) + 1);
      widest_planes = std::max(widest_planes, padded_units(weights.window));
      bytes_per_row +=
          0.5 * (shared && !weights.std ? 1 : samples) * weights.tap_count * step.width;
    } else if (const auto* pool = std::get_if<MaxPool>(&layer)) {
      step.layer = *pool;
      step.width = pool->window.channels * positions(pool->window);
    } else if (const auto* winners = std::get_if<Winners>(&layer)) {
      step.layer = *winners;
      step.draws = inputs / winners->units;
    } else if (const auto* affine = std::get_if<Affine>(&layer)) {
      step.layer =
          Affine{arena.per_unit(inputs, affine->scale), arena.per_unit(inputs, affine->shift)};
    } else if (const auto* dropout = std::get_if<Dropout>(&layer)) {
      step.layer = *dropout;
      step.draws = inputs;
    } else {
      step.layer = std::get<Activation>(layer);
      step.fused = can_fuse;
    }
    can_fuse = rectify &&
               (std::holds_alternative<Dense>(layer) || std::holds_alternative<Convolution>(layer));
    if (!is_noisy(layer)) step.draws = 0;
    if (step.draws && shared) first_noisy = index;
    const bool sampled = index >= first_noisy;
    if (sampled) bytes_per_row += 16. * samples * step.width;
    if (sampled && step.in_planes) independent = false;

    // The first noisy layer is given shared rows, and if it is dense its moments are such rows too.
    const int both = std::max(inputs, step.width);
    if (shared) widest_shared = std::max(widest_shared, takes_planes ? sampled * inputs : both);
    if (sampled && !step.in_planes) {
      widest_sampled = std::max(widest_sampled, shared ? step.width : both);
    }
    if (step.in_planes) widest_planes = std::max(widest_planes, takes_planes ? both : step.width);
    if (!sampled) widest_shared_planes = widest_planes;
    classes = step.width;
    steps.push_back(step);
  }
  widest_shared = std::max(widest_shared, classes);
  widest_sampled = std::max(widest_sampled, classes);
  fuse_into_sparse();
  share_out_memory(samples);
}

void Plan::fuse_into_sparse() {
  for (size_t index = first_noisy + 1; index < steps.size(); ++index) {
    if (!std::holds_alternative<SparseWeights>(steps[index].layer)) continue;
    Step& before = steps[index - 1];
    const auto* winners = std::get_if<Winners>(&before.layer);
    before.fused |= winners && winners->units == 2 && winners->positions == 1;
    const size_t source = index - 1 - before.fused;
    if (source == first_noisy && steps[source].in_planes) {
      steps[source].fused |= std::holds_alternative<DenseWeights>(steps[source].layer);
    }
  }
}

void Plan::share_out_memory(int samples) {
  size_t plane_draws = 0;
  for (const Step& step : steps) plane_draws += uses_planes ? step.draws : 0;
  if (plane_draws > kMostPlaneDraws) {
    throw std::invalid_argument("with winners, maps or sparse layers a pass may draw at most " +
                                std::to_string(kMostPlaneDraws) +
                                " random values, but this head draws " +
                                std::to_string(plane_draws));
  }
  const int most = plane_draws + widest_planes > kLargePass ? kMostLanes : kSparseTile;
  chunk = uses_planes ? std::min(chunk_for(samples, most, kMostLanes), samples + samples % 2)
                      : chunk_for(samples, kChunk, 2);
  for (Step& step : steps) {
    step.draws_at = draws;
    if (step.draws) draws += (step.in_planes ? room_for_planes : room_for)(chunk, step.draws);
  }
}

Needs Plan::needs(size_t rows) const {
  // A sampled dense layer takes the centre of its samples through the scratch of a band.
  const size_t band = std::max(room_for(rows, widest_shared), room_for(1, widest_dense));
  return {room_for(chunk, widest_sampled),
          band,
          draws,
          room_for(chunk, widest_dense),
          uses_planes ? std::max(room_for_planes(chunk, widest_planes),
                                 room_for_planes(rows, widest_shared_planes))
                      : 0,
          widest_sparse ? size_t{2} * kSparseTile * (kSparseBlock + padded(widest_sparse)) : 0};
}

}  // namespace edgebayes::head
