#include "head/engine.h"

#include <atomic>
#include <cmath>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "head/budget.h"
#include "head/mix.h"
#include "head/parallel.h"

namespace edgebayes::head {
namespace {

// The most draws that an engine keeps: 64 MiB.
constexpr size_t kMostKeptDraws = 1 << 24;

// The size that gives each seat equally many bands, and as few as possible. Very wide rows go in
// smaller bands, to save memory.
size_t band_for(size_t rows, size_t seats, int widest) {
  const size_t most = std::clamp((1 << 18) / widest, 1, kBand);
  const size_t bands = seats * ((rows + seats * most - 1) / (seats * most));
  return (rows + bands - 1) / bands;
}

}  // namespace

Engine::Engine(int features, const std::vector<Layer>& layers, const Sampling& sampling)
    : kernels_(EDGEBAYES_DISPATCH(kKernels)),
      sampling_(sampling),
      features_(features),
      plan_(features, layers, sampling, kernels_) {
  if (sampling.key && plan_.uses_planes) keep_draws(*sampling.key);
}

// Drawing would take a pruned head about as long as its products do.
void Engine::keep_draws(uint64_t key) {
  const size_t chunks = (samples() + plan_.chunk - 1) / plan_.chunk;
  if (chunks * plan_.draws > kMostKeptDraws) return;
  const simd::FlushSubnormals flush;
  float* values = kept_draws_ = plan_.arena.allocate<float>(chunks * plan_.draws);
  for (int sample = 0; sample < samples(); sample += plan_.chunk, values += plan_.draws) {
    for (size_t index = 0; index < plan_.steps.size(); ++index) {
      const Step& step = plan_.steps[index];
      if (step.draws) draw(step, {mix(key, index), sample}, plan_.chunk, values + step.draws_at);
    }
  }
}

void Engine::draw(const Step& step, Noise source, int samples, float* values) const {
  const Rows rows = rows_in(values, samples, step.draws);
  const Planes planes = planes_in(values, samples, step.draws, kernels_.lanes);
  if (const auto* winners = std::get_if<Winners>(&step.layer)) {
    kernels_.draw_winners(*winners, source, planes);
  } else if (const auto* convolution = std::get_if<ConvolutionWeights>(&step.layer)) {
    kernels_.draw_kernels(*convolution, source, planes);
  } else if (step.in_planes) {
    kernels_.draw_normal_planes(source, planes);
  } else if (const auto* dense = std::get_if<DenseWeights>(&step.layer)) {
    // Drawn weights take the first units, and their biases those that follow.
    const uint32_t first_unit = dense->drawn_std ? uint32_t(dense->outputs) * dense->inputs : 0;
    kernels_.draw_normal(source, first_unit, rows);
  } else {
    kernels_.draw_uniform(source, 0, rows);
  }
}

// A band of input rows on its way through the head. They share each pass over the weights until
// the noise sets in, and then the draws. No row's result depends on the others.
class Engine::Run {
 public:
  Run(const Engine& engine, const Workspace& workspace, const Batch& band, int threads,
      bool reduced)
      : engine_(engine),
        plan_(engine.plan_),
        kernels_(engine.kernels_),
        workspace_(workspace),
        band_(band),
        context_{workspace.scratch, threads, reduced, false, false} {}

  const Workspace& workspace() const { return workspace_; }

  // The logits of the current chunk, as rows or in whichever layout they have.
  const Rows& logits() { return rows(); }
  template <class Visit>
  void visit_logits(const Visit& visit) const {
    in_planes_ ? visit(planes_) : visit(rows_);
  }

  // Calls `consume(row, samples before, is last)` for each chunk of each row. Returns one bit per
  // row: whether it failed, because its values were not finite or reduced precision proved unsafe.
  template <class Consume>
  uint32_t operator()(const Consume& consume) {
    if (!run_shared()) return ~0u;
    const int end = band_.first_sample + engine_.passes(band_);
    uint32_t failed = 0;
    sample_ = band_.first_sample;
    for (int count; sample_ < end; sample_ += count) {
      count = std::min(end - sample_, plan_.chunk - (has_kept_draws() ? sample_ % plan_.chunk : 0));
      drawn_ = 0;
      for (int row = 0; row < shared_.count; ++row) {
        if (failed >> row & 1) continue;
        if (run_chunk(row, count)) {
          consume(row, sample_ - band_.first_sample, sample_ + count == end);
        } else {
          failed |= 1u << row;
        }
      }
    }
    return failed;
  }

 private:
  // Does all that comes before the first draw. Returns false if some value is not finite.
  bool run_shared() {
    start(workspace_.shared, band_.rows, engine_.features_);
    read_rows(band_.features, rows_);
    if (!kernels_.scale_and_check(1, rows_) || !apply(0, plan_.first_noisy)) return false;
    shared_ = rows();

    if (plan_.first_noisy == plan_.steps.size()) return true;
    const auto* first = std::get_if<DenseWeights>(&plan_.steps[plan_.first_noisy].layer);
    if (first && !first->drawn_std) {
      const Rows mean = next_rows(first->outputs);
      reduced_ = kernels_.moments(*first, shared_, mean, workspace_.shared_std, context_);
      shared_ = mean;
      local_ = first;
    }
    return true;
  }

  // Takes one row to its logits for the current chunk. Returns false if it failed.
  bool run_chunk(int row, int samples) {
    context_.used_reduced = reduced_ >> row & 1;
    context_.overflowed = false;
    size_t index = plan_.first_noisy;
    float* values = row_of(shared_, row);
    start(workspace_.activations, samples, shared_.width);
    in_planes_ = index < plan_.steps.size() && plan_.steps[index].in_planes;
    if (local_) {
      float* std = row_of(like(shared_, workspace_.shared_std), row);
      if (!in_planes_) {
        kernels_.expand(*local_, values, std, draws(index++), rows_, context_);
      } else if (plan_.steps[index].fused) {
        if (!is_finite(values) || !is_finite(std)) return false;
        planes_ = drawn(index++);
        unfinished_ = {{}, values, std, local_->rectify, {}};
      } else if (!kernels_.expand_planes(values, std, local_->rectify, drawn(index++), planes_)) {
        return false;
      }
    } else if (in_planes_) {
      kernels_.repeat(values, planes_);
    } else {
      for (int sample = 0; sample < samples; ++sample) {
        std::copy_n(values, padded(rows_.width), row_of(rows_, sample));
      }
    }
    if (!apply(index, plan_.steps.size())) return false;
    reduced_ |= uint32_t{context_.used_reduced} << row;
    const float factor = 1 / engine_.sampling_.temperature;
    return in_planes_ ? kernels_.scale_planes(factor, planes_)
                      : kernels_.scale_and_check(factor, rows_);
  }

  bool is_finite(float* moment) const {
    return kernels_.scale_and_check(1, rows_in(moment, 1, shared_.width));
  }

  void start(float* const* buffers, int count, int width) {
    buffers_ = buffers;
    rows_ = rows_in(buffers[0], count, width);
    planes_ = planes_in(workspace_.planes[0], count, width, kernels_.lanes);
    in_planes_ = false;
  }

  // The current values, in either layout.
  const Rows& rows() {
    if (std::exchange(in_planes_, false)) {
      rows_ = rows_in(buffers_[0], rows_.count, planes_.width);
      kernels_.to_rows(planes_, rows_);
    }
    return rows_;
  }

  const Planes& planes() {
    if (!std::exchange(in_planes_, true)) {
      planes_ = planes_in(workspace_.planes[0], rows_.count, rows_.width, kernels_.lanes);
      kernels_.to_planes(rows_, planes_);
    }
    return planes_;
  }

  // Moves on to the other buffer, for the output of a layer.
  Rows next_rows(int width) {
    return rows_ = rows_in(buffers_[rows_.data == buffers_[0]], rows_.count, width);
  }

  Planes next_planes(int width) {
    float* other = workspace_.planes[planes_.data == workspace_.planes[0]];
    return planes_ = planes_in(other, planes_.count, width, kernels_.lanes);
  }

  bool has_kept_draws() const { return engine_.kept_draws_ && band_.key == engine_.sampling_.key; }

  // A step's draws for the current chunk. Unless the engine keeps them, they are made when the
  // first row gets there.
  Draws draws(size_t index) {
    const Step& step = plan_.steps[index];
    const Noise source{mix(band_.key, index), sample_};
    if (has_kept_draws()) {
      float* chunk = engine_.kept_draws_ + sample_ / plan_.chunk * plan_.draws + step.draws_at;
      const int skipped = step.draws ? sample_ % plan_.chunk : 0, lanes = kernels_.lanes;
      if (!step.in_planes) return {chunk + skipped * stride_for(step.draws), source};
      return {chunk + skipped / lanes * planes_in(chunk, 0, step.draws, lanes).stride, source};
    }
    float* values = workspace_.draws + step.draws_at;
    if (step.draws && index >= drawn_) {
      engine_.draw(step, source, rows_.count, values);
      drawn_ = index + 1;
    }
    return {values, source};
  }

  Planes drawn(size_t index) {
    return planes_in(draws(index).values, rows_.count, plan_.steps[index].draws, kernels_.lanes);
  }

  // Returns false if the values overflowed, or reduced precision turns out to have been unsafe.
  bool apply(size_t first, size_t end) {
    for (size_t index = first; index < end; ++index) {
      const auto apply_one = [&](const auto& layer) { return run(layer, index); };
      if (!std::visit(apply_one, plan_.steps[index].layer)) return false;
    }
    return !context_.overflowed;
  }

  bool run(const DenseWeights& layer, size_t index) {
    const Rows in = rows();
    kernels_.dense(layer, in, draws(index), next_rows(layer.outputs), context_);
    return true;
  }

  bool run(const SparseWeights& layer, size_t index) {
    SparseInput in = std::exchange(unfinished_, {});
    in.values = planes();
    return kernels_.sparse(layer, in, drawn(index), next_planes(layer.outputs),
                           context_.scratch.sparse);
  }

  bool run(const ConvolutionWeights& layer, size_t index) {
    Planes in = planes();
    if (padded_units(layer.window) > in.width) {
      kernels_.pad_maps(layer.window, in, next_planes(padded_units(layer.window)));
      in = planes_;
    }
    const Planes out = next_planes(plan_.steps[index].width);
    return kernels_.convolve(layer, in, drawn(index), out, context_.threads);
  }

  bool run(const MaxPool& layer, size_t index) {
    const Planes in = planes();
    kernels_.max_pool(layer.window, in, next_planes(plan_.steps[index].width));
    return true;
  }

  bool run(const Winners& layer, size_t index) {
    if (!plan_.steps[index].fused) return kernels_.winners(layer, drawn(index), planes());
    unfinished_.contests = drawn(index);
    return true;
  }

  bool run(const Affine& layer, size_t) {
    kernels_.affine(layer.scale, layer.shift, rows());
    return true;
  }

  bool run(const Dropout& layer, size_t index) {
    const Rows values = rows();
    if (layer.rate > 0) kernels_.dropout(layer.rate, 1 / (1 - layer.rate), draws(index), values);
    return true;
  }

  bool run(const Activation& layer, size_t index) {
    if (!plan_.steps[index].fused) {
      const int lanes = kernels_.lanes, planes = (planes_.count + lanes - 1) / lanes;
      const Rows each_plane{planes_.data, planes_.stride, planes, planes_.width * lanes};
      kernels_.activate(layer.function, layer.slope, in_planes_ ? each_plane : rows_);
    }
    return !context_.used_reduced ||
           enough_alive(kernels_.count_positive(rows_.data, rows_.width), rows_.width);
  }

  const Engine& engine_;
  const Plan& plan_;
  const Kernels& kernels_;
  const Workspace& workspace_;
  Batch band_;
  Context context_;
  float* const* buffers_ = nullptr;  // the two that `rows_` takes turns in
  Rows rows_{};
  Planes planes_{};
  bool in_planes_ = false;    // which of the two holds the current values
  SparseInput unfinished_{};  // what fused steps leave to the sparse one that follows
  Rows shared_{};             // what each row's samples start from: their mean, if `local_`
  const DenseWeights* local_ = nullptr;  // the first noisy layer, if it is run by its moments
  uint32_t reduced_ = 0;                 // one bit per row: whether it has used reduced precision
  int sample_ = 0;                       // the first of the current chunk
  size_t drawn_ = 0;                     // how many steps have their draws for that chunk
};

// Calls `body(run, first row)`, which returns the run's failures, for each band, and again for
// each row that failed, alone and in float32. Threads take whole bands if there are enough rows,
// and otherwise share each layer.
template <class Body>
void Engine::for_each_band(const Batch& batch, const Body& body) const {
  if (batch.rows == 0) return;
  const simd::FlushSubnormals flush;
  const int threads =
      worth_asking(threads_for(plan_.bytes_per_row * batch.rows, sampling_.threads));
  const int seats = 2 * batch.rows > size_t(threads) ? std::min<size_t>(threads, batch.rows) : 1;
  const int layer_threads = seats == 1 ? threads : 1;
  const size_t size =
      band_for(batch.rows, seats, std::max(plan_.widest_shared, plan_.widest_shared_planes));
  const Workspace* workspaces = Workspace::borrow(seats, plan_.needs(size));

  std::atomic<size_t> first_failure{batch.rows};
  parallel_for((batch.rows + size - 1) / size, seats, [&](int band, int seat) {
    const auto attempt = [&](size_t first, size_t rows, bool reduced) {
      const Batch part{batch.features + first * features_, rows, batch.key, batch.first_sample,
                       batch.samples};
      return body(Run(*this, workspaces[seat], part, layer_threads, reduced), first);
    };
    const size_t first = band * size, end = std::min(first + size, batch.rows);
    if (first > first_failure) return;
    const uint32_t failed = attempt(first, end - first, true);
    for (size_t row = first; row < std::min<size_t>(end, first_failure); ++row) {
      if (!(failed >> (row - first) & 1) || !attempt(row, 1, false)) continue;
      size_t known = first_failure;
      while (row < known && !first_failure.compare_exchange_weak(known, row)) continue;
    }
  });
  if (first_failure < batch.rows) refuse(batch, first_failure);
}

void Engine::refuse(const Batch& batch, size_t row) const {
  const float* features = batch.features + row * features_;
  const auto finite = [](float value) { return std::isfinite(value); };
  throw std::invalid_argument(
      (batch.rows == 1 ? "the features" : "the features in row " + std::to_string(row)) +
      (std::all_of(features, features + features_, finite)
           ? " are so large that the head overflows float32"
           : " hold NaN or infinity"));
}

void Engine::logits(const Batch& batch, float* out) const {
  for_each_band(batch, [&](Run run, size_t first) {
    return run([&](int row, int sample, bool) {
      Rows logits = run.logits();
      if (passes(batch) == 1) logits = {logits.data, 0, batch.samples, classes()};
      write_rows(logits, out + ((first + row) * batch.samples + sample) * classes());
    });
  });
}

void Engine::summarise(const Batch& batch, const Summaries& out) const {
  for_each_band(batch, [&](Run run, size_t first) {
    std::optional<Tally> tallies[kBand];
    return run([&](int row, int sample, bool is_last) {
      double* totals = run.workspace().totals + size_t(row) * padded(classes());
      Tally& tally = sample ? *tallies[row] : tallies[row].emplace(kernels_, classes(), totals);
      run.visit_logits([&](const auto& logits) { tally.add_logits(logits); });
      if (is_last) tally.write(out, first + row, run.workspace().activations[0]);
    });
  });
}

}  // namespace edgebayes::head
