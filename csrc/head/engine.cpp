#include "head/engine.h"

#include <atomic>
#include <cmath>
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
    widest_ = std::max(widest_, width);
  }
  classes_ = width;
}

// One input row on its way through the head.
class Engine::Run {
 public:
  Run(const Engine& engine, const Workspace& workspace, uint64_t key, int threads, bool reduced)
      : engine_(engine),
        kernels_(engine.kernels_),
        workspace_(workspace),
        key_(key),
        context_{workspace.scratch, threads, reduced, false, false} {}

  const Workspace& workspace() const { return workspace_; }

  // Calls `consume(logits, first sample)` for each chunk. A head without noise gives a single row.
  template <class Consume>
  Outcome operator()(const float* features, const Consume& consume) {
    const size_t first_noisy = engine_.first_noisy_, end = engine_.steps_.size();
    Rows shared = rows_in(workspace_.shared[0], 1, engine_.features_);
    read_rows(features, shared);
    if (!kernels_.scale_and_check(1, shared)) return Outcome::kNotFinite;
    apply(0, first_noisy, 0, workspace_.shared, shared);
    if (first_noisy == end) return finish(shared, 0, consume);

    const auto* first = std::get_if<DenseWeights>(&engine_.steps_[first_noisy]);
    const bool local = first && !first->drawn_std;
    float* mean = other(workspace_.shared, shared);
    if (local) kernels_.moments(*first, shared.data, mean, workspace_.shared_std, context_);

    for (int sample = 0; sample < engine_.samples(); sample += engine_.chunk_) {
      const int count = std::min(engine_.chunk_, engine_.samples() - sample);
      Rows rows = rows_in(workspace_.activations[0], count, local ? first->outputs : shared.width);
      if (local) {
        kernels_.expand(*first, mean, workspace_.shared_std, noise(first_noisy, sample), rows,
                        context_);
      } else {
        for (int row = 0; row < count; ++row) {
          std::copy_n(shared.data, padded(shared.width), row_of(rows, row));
        }
      }
      if (!apply(first_noisy + local, end, sample, workspace_.activations, rows)) {
        return Outcome::kNeedsFloats;
      }
      const Outcome outcome = finish(rows, sample, consume);
      if (outcome != Outcome::kDone) return outcome;
    }
    return Outcome::kDone;
  }

 private:
  static float* other(float* const (&buffers)[2], const Rows& rows) {
    return buffers[rows.data == buffers[0]];
  }

  Noise noise(size_t step, int sample) const { return {mix(key_, step), sample}; }

  // Returns false if reduced precision turns out to have been unsafe.
  bool apply(size_t start, size_t end, int sample, float* const (&buffers)[2], Rows& rows) {
    for (size_t index = start; index < end; ++index) {
      const Step& step = engine_.steps_[index];
      if (const auto* dense = std::get_if<DenseWeights>(&step)) {
        const Rows out = rows_in(other(buffers, rows), rows.count, dense->outputs);
        kernels_.dense(*dense, rows, noise(index, sample), out, context_);
        rows = out;
      } else if (const auto* affine = std::get_if<Affine>(&step)) {
        kernels_.affine(affine->scale, affine->shift, rows);
      } else if (const auto* dropout = std::get_if<Dropout>(&step)) {
        if (dropout->rate == 0) continue;
        kernels_.dropout(dropout->rate, 1 / (1 - dropout->rate), noise(index, sample), rows);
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
    return true;
  }

  template <class Consume>
  Outcome finish(const Rows& logits, int sample, const Consume& consume) {
    const bool finite = kernels_.scale_and_check(1 / engine_.sampling_.temperature, logits);
    if (!finite || context_.overflowed) {
      return context_.used_reduced ? Outcome::kNeedsFloats : Outcome::kNotFinite;
    }
    consume(logits, sample);
    return Outcome::kDone;
  }

  const Engine& engine_;
  const Kernels& kernels_;
  const Workspace& workspace_;
  uint64_t key_;
  Context context_;
};

// Calls `body(run, features, row)`, and again in float32 if the run asks for that. Threads take
// whole rows if there are enough, and otherwise share each layer.
template <class Body>
void Engine::for_each_row(const Batch& batch, const Body& body) const {
  const simd::FlushSubnormals flush;
  const int threads = threads_for(bytes_per_row_ * batch.rows, sampling_.threads);
  const int seats = 2 * batch.rows > size_t(threads) ? std::min<size_t>(threads, batch.rows) : 1;
  const int layer_threads = seats == 1 ? sampling_.threads : 1;
  const Workspace* workspaces = Workspace::borrow(seats, chunk_, widest_sampled_, widest_);

  std::atomic<size_t> next_row{0}, first_failure{batch.rows};
  parallel_for(seats, seats, [&](int, int seat) {
    for (size_t row; (row = next_row++) < first_failure;) {
      Outcome outcome = Outcome::kNeedsFloats;
      for (bool reduced = true; outcome == Outcome::kNeedsFloats; reduced = false) {
        Run run(*this, workspaces[seat], batch.key, layer_threads, reduced);
        outcome = body(run, batch.features + row * features_, row);
      }
      if (outcome == Outcome::kDone) continue;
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
  for_each_row(batch, [&](Run& run, const float* features, size_t row) {
    return run(features, [&](Rows logits, int sample) {
      if (first_noisy_ == steps_.size()) logits = {logits.data, 0, samples(), classes_};
      write_rows(logits, out + (row * samples() + sample) * classes_);
    });
  });
}

void Engine::summarise(const Batch& batch, const Summaries& out) const {
  for_each_row(batch, [&](Run& run, const float* features, size_t row) {
    Tally tally(kernels_, classes_, run.workspace().totals);
    const Outcome outcome = run(features, [&](const Rows& logits, int) {
      kernels_.softmax(logits);
      tally.add(logits);
    });
    if (outcome == Outcome::kDone) tally.write(out, row, run.workspace().shared[0]);
    return outcome;
  });
}

}  // namespace edgebayes::head
