#include "head/engine.h"

#include <atomic>
#include <cmath>
#include <optional>
#include <stdexcept>
#include <string>

#include "head/budget.h"
#include "head/mix.h"
#include "head/packing.h"
#include "head/parallel.h"

namespace edgebayes::head {
namespace {

bool is_relu(const std::vector<Layer>& layers, size_t index) {
  const auto* activation =
      index < layers.size() ? std::get_if<Activation>(&layers[index]) : nullptr;
  return activation && activation->function == Function::kRelu;
}

// The even size that splits the samples into the fewest chunks most equally.
int chunk_for(int samples) {
  const int chunks = (samples + kChunk - 1) / kChunk;
  return 2 * ((samples + 2 * chunks - 1) / (2 * chunks));
}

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
      first_noisy_(layers.size()),
      features_(features),
      widest_(features),
      chunk_(chunk_for(sampling.samples)) {
  const auto budgets = share_budgets(layers, samples());
  int width = features;
  bool independent = true;  // no dense layer has mixed the units' noise yet
  for (size_t index = 0; index < layers.size(); ++index) {
    const bool shared = index <= first_noisy_;
    bool noisy = false;
    if (const auto* dense = std::get_if<Dense>(&layers[index])) {
      Placement placement{sampling.draw_weights, shared, independent, std::nullopt};
      if (kernels_.has_reduced_precision) placement.budget = budgets[index];
      DenseWeights weights = pack(*dense, placement, kernels_.lanes, arena_);
      weights.rectify = is_relu(layers, index + 1);
      steps_.emplace_back(weights);
      noisy = weights.noisy;
      independent = shared;
      if (weights.drawn_std) widest_sampled_ = std::max(widest_sampled_, width);
      bytes_per_row_ += dense->outputs * (shared ? 2. : 0.25 * samples()) * width;
      width = dense->outputs;
    } else if (const auto* affine = std::get_if<Affine>(&layers[index])) {
      steps_.emplace_back(
          Affine{arena_.per_unit(width, affine->scale), arena_.per_unit(width, affine->shift)});
    } else if (const auto* dropout = std::get_if<Dropout>(&layers[index])) {
      steps_.emplace_back(*dropout);
      noisy = dropout->rate > 0;
    } else {
      steps_.emplace_back(std::get<Activation>(layers[index]));
    }
    if (noisy && shared) first_noisy_ = index;
    if (index >= first_noisy_) {
      widest_sampled_ = std::max(widest_sampled_, width);
      bytes_per_row_ += 16. * samples() * width;
    }
    draws_at_.push_back(draws_at_.back() + (noisy ? room_for(chunk_, width) : 0));
    widest_ = std::max(widest_, width);
  }
  classes_ = width;
  widest_sampled_ = std::max(widest_sampled_, classes_);
}

// A band of input rows on its way through the head. They share each pass over the weights until
// the noise sets in, and then the draws. No row's result depends on the others.
class Engine::Run {
 public:
  Run(const Engine& engine, const Workspace& workspace, const Batch& band, int threads,
      bool reduced)
      : engine_(engine),
        kernels_(engine.kernels_),
        workspace_(workspace),
        band_(band),
        context_{workspace.scratch, threads, reduced, false, false} {}

  const Workspace& workspace() const { return workspace_; }

  // Calls `consume(row, logits, first sample)` for each chunk of each row. Returns one bit per row:
  // whether it failed, because its values were not finite or reduced precision proved unsafe.
  template <class Consume>
  uint32_t operator()(const Consume& consume) {
    if (!run_shared()) return ~0u;
    const int samples = engine_.passes();
    uint32_t failed = 0;
    for (sample_ = 0; sample_ < samples; sample_ += engine_.chunk_) {
      drawn_ = 0;
      for (int row = 0; row < shared_.count; ++row) {
        if (failed >> row & 1) continue;
        if (const auto logits = run_chunk(row, std::min(engine_.chunk_, samples - sample_))) {
          consume(row, *logits, sample_);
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
    const size_t first_noisy = engine_.first_noisy_;
    shared_ = rows_in(workspace_.shared[0], band_.rows, engine_.features_);
    read_rows(band_.features, shared_);
    if (!kernels_.scale_and_check(1, shared_)) return false;
    if (!apply(0, first_noisy, workspace_.shared, shared_)) return false;

    if (first_noisy == engine_.steps_.size()) return true;
    const auto* first = std::get_if<DenseWeights>(&engine_.steps_[first_noisy]);
    if (first && !first->drawn_std) {
      const Rows mean = rows_in(other(workspace_.shared, shared_), shared_.count, first->outputs);
      reduced_ = kernels_.moments(*first, shared_, mean, workspace_.shared_std, context_);
      shared_ = mean;
      local_ = first;
    }
    return true;
  }

  // One row's logits for the current chunk, or none if it failed.
  std::optional<Rows> run_chunk(int row, int samples) {
    context_.used_reduced = reduced_ >> row & 1;
    context_.overflowed = false;
    size_t step = engine_.first_noisy_;
    Rows rows = rows_in(workspace_.activations[0], samples, shared_.width);
    if (local_) {
      const float* std = row_of(like(shared_, workspace_.shared_std), row);
      kernels_.expand(*local_, row_of(shared_, row), std, draws(step++, rows), rows, context_);
    } else {
      for (int sample = 0; sample < samples; ++sample) {
        std::copy_n(row_of(shared_, row), padded(rows.width), row_of(rows, sample));
      }
    }
    if (!apply(step, engine_.steps_.size(), workspace_.activations, rows)) return std::nullopt;
    if (!kernels_.scale_and_check(1 / engine_.sampling_.temperature, rows)) return std::nullopt;
    reduced_ |= uint32_t{context_.used_reduced} << row;
    return rows;
  }

  static float* other(float* const (&buffers)[2], const Rows& rows) {
    return buffers[rows.data == buffers[0]];
  }

  // A step's draws for the current chunk, made when the first row gets there.
  Draws draws(size_t step, const Rows& out) {
    const size_t start = engine_.draws_at_[step], end = engine_.draws_at_[step + 1];
    const Draws result{workspace_.draws + start, {mix(band_.key, step), sample_}};
    if (end <= std::max(start, drawn_)) return result;
    drawn_ = end;
    if (const auto* dense = std::get_if<DenseWeights>(&engine_.steps_[step])) {
      // Drawn weights take the first units, and their biases those that follow.
      const uint32_t first_unit = dense->drawn_std ? uint32_t(dense->outputs) * dense->inputs : 0;
      kernels_.draw_normal(result.source, first_unit, like(out, result.values));
    } else {
      kernels_.draw_uniform(result.source, 0, like(out, result.values));
    }
    return result;
  }

  // Returns false if the values overflowed, or reduced precision turns out to have been unsafe.
  bool apply(size_t start, size_t end, float* const (&buffers)[2], Rows& rows) {
    for (size_t index = start; index < end; ++index) {
      const Step& step = engine_.steps_[index];
      if (const auto* dense = std::get_if<DenseWeights>(&step)) {
        const Rows out = rows_in(other(buffers, rows), rows.count, dense->outputs);
        kernels_.dense(*dense, rows, draws(index, out), out, context_);
        rows = out;
      } else if (const auto* affine = std::get_if<Affine>(&step)) {
        kernels_.affine(affine->scale, affine->shift, rows);
      } else if (const auto* dropout = std::get_if<Dropout>(&step)) {
        if (dropout->rate == 0) continue;
        kernels_.dropout(dropout->rate, 1 / (1 - dropout->rate), draws(index, rows), rows);
      } else {
        const auto& activation = std::get<Activation>(step);
        const auto* before =
            index ? std::get_if<DenseWeights>(&engine_.steps_[index - 1]) : nullptr;
        if (!(before && before->rectify)) {
          kernels_.activate(activation.function, activation.slope, rows);
        }
        if (context_.used_reduced &&
            !enough_alive(kernels_.count_positive(rows.data, rows.width), rows.width)) {
          return false;
        }
      }
    }
    return !context_.overflowed;
  }

  const Engine& engine_;
  const Kernels& kernels_;
  const Workspace& workspace_;
  Batch band_;
  Context context_;
  Rows shared_{};  // what each row's samples start from: their mean, if `local_`
  const DenseWeights* local_ = nullptr;  // the first noisy layer, if it is run by its moments
  uint32_t reduced_ = 0;                 // one bit per row: whether it has used reduced precision
  int sample_ = 0;                       // the first of the current chunk
  size_t drawn_ = 0;                     // how much of the workspace's draws belongs to that chunk
};

// Calls `body(run, first row)`, which returns the run's failures, for each band, and again for
// each row that failed, alone and in float32. Threads take whole bands if there are enough rows,
// and otherwise share each layer.
template <class Body>
void Engine::for_each_band(const Batch& batch, const Body& body) const {
  if (batch.rows == 0) return;
  const simd::FlushSubnormals flush;
  const int threads = worth_asking(threads_for(bytes_per_row_ * batch.rows, sampling_.threads));
  const int seats = 2 * batch.rows > size_t(threads) ? std::min<size_t>(threads, batch.rows) : 1;
  const int layer_threads = seats == 1 ? threads : 1;
  const size_t size = band_for(batch.rows, seats, widest_);
  const Workspace* workspaces = Workspace::borrow(
      seats, {room_for(chunk_, widest_sampled_), room_for(size, widest_), draws_at_.back()});

  std::atomic<size_t> first_failure{batch.rows};
  parallel_for((batch.rows + size - 1) / size, seats, [&](int band, int seat) {
    const auto attempt = [&](size_t first, size_t rows, bool reduced) {
      const Batch part{batch.features + first * features_, rows, batch.key};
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
    return run([&](int row, Rows logits, int sample) {
      if (passes() == 1) logits = {logits.data, 0, samples(), classes_};
      write_rows(logits, out + ((first + row) * samples() + sample) * classes_);
    });
  });
}

void Engine::summarise(const Batch& batch, const Summaries& out) const {
  for_each_band(batch, [&](Run run, size_t first) {
    std::optional<Tally> tallies[kBand];
    return run([&](int row, const Rows& logits, int sample) {
      double* totals = run.workspace().totals + size_t(row) * padded(classes_);
      Tally& tally = sample ? *tallies[row] : tallies[row].emplace(kernels_, classes_, totals);
      kernels_.softmax(logits);
      tally.add(logits);
      if (sample + logits.count == passes()) tally.write(out, first + row, logits.data);
    });
  });
}

}  // namespace edgebayes::head
