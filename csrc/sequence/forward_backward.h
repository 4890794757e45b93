// Exact forward-backward for one model, in double precision.
#pragma once

#include "sequence/emission.h"
#include "sequence/moments.h"

namespace edgebayes::sequence::EDGEBAYES_LEVEL {

// Messages are [lags][histories], where a history is a number in base `states` whose most
// significant digit is the oldest state. Frames before the first count as state 0.
class ForwardBackward {
  static constexpr size_t kTile = kTileLanes<double>;
  // Only one segment's messages are kept; the backward pass computes the earlier ones again.
  static constexpr size_t kSegment = 256;
  // Frames are not added to Gaussians that are less responsible for them than this.
  static constexpr double kNegligible = 1e-12;

 public:
  ForwardBackward(const Model& model, const Expectations& out, size_t longest_sequence)
      : model_(model),
        out_(out),
        shape_(model.shape),
        lags_(shape_.lags),
        states_(shape_.states),
        histories_(shape_.histories),
        recents_(histories_ / states_),
        size_(lags_ * histories_),
        transition_count_(lags_ * states_ * states_),
        padded_((states_ + kTile - 1) / kTile * kTile),
        capacity_(lesser(kSegment, longest_sequence)),
        block_(shape_),
        moments_(shape_),
        components_(capacity_ * shape_.mixtures * padded_ / kWidth<double>),
        densities_(capacity_ * padded_),
        totals_(capacity_),
        forward_((capacity_ + 1) * size_),
        backward_(size_),
        checkpoints_((longest_sequence / kSegment + 1) * size_),
        mixed_(size_),
        pulled_(size_),
        scratch_(greater(histories_, states_ * states_)),
        marginal_(states_),
        ones_(greater(states_, lags_ * recents_)),
        transitions_(transition_count_),
        transposed_(states_ * states_),
        flows_(transition_count_),
        origins_(lags_ * recents_) {
    fill<double>(ones_, greater(states_, lags_ * recents_), 1);
    copy(transitions_, model.chain + states_, transition_count_);
    transpose(transposed_, from_oldest(), states_, states_);
    for (size_t recent = 0; recent < recents_; ++recent) {
      for (size_t lag = 0, rest = recent; lag < lags_; ++lag, rest /= states_) {
        origins_[lag * recents_ + recent] = (lag * states_ + rest % states_) * states_;
      }
    }
  }

  // Returns the log-likelihood of frames `begin` to `end`, and gathers their expectations.
  double run(const double* frames, size_t begin, size_t end) {
    const size_t length = end - begin, segments = (length + kSegment - 1) / kSegment;
    frames += begin * shape_.features;
    double log_likelihood = 0;
    for (size_t segment = 0; segment < segments; ++segment) {
      if (segment > 0) copy(&checkpoints_[segment * size_], &forward_[kSegment * size_], size_);
      log_likelihood += forward_segment(frames, segment, length);
    }
    fill<double>(backward_, size_, 1.0);
    for (size_t time = length; time-- > 0;) {
      const size_t slot = time % kSegment;
      if (slot == kSegment - 1 && time != length - 1)
        forward_segment(frames, time / kSegment, length);
      gather(frames + time * shape_.features, slot, begin + time);
      if (time > 0) step_back(slot, time);
    }
    for (size_t state = 0; length > 0 && state < states_; ++state) {
      out_.chain_counts[state] += marginal_[state];
    }
    return log_likelihood;
  }

  void finish() const {
    for (size_t i = 0; i < transition_count_; ++i) {
      out_.chain_counts[states_ + i] += flows_[i] * transitions_[i];
    }
  }

 private:
  // out[row][column] = sum over i of a[row * row_step + i * inner_step] * b[i][column].
  // Rows are not padded, so each spills into the next, which is written after it.
  static void multiply(double* out, size_t rows, const double* a, size_t row_step, size_t inner,
                       size_t inner_step, const double* b, size_t columns) {
    for (size_t row = 0; row < rows; ++row) {
      for (size_t column = 0; column < columns; column += 2 * kWidth<double>) {
        Doubles low{}, high{};
        for (size_t i = 0; i < inner; ++i) {
          const double weight = a[row * row_step + i * inner_step];
          low += weight * vector_at(b + i * columns + column);
          high += weight * vector_at(b + i * columns + column + kWidth<double>);
        }
        store(out + row * columns + column, low);
        store(out + row * columns + column + kWidth<double>, high);
      }
    }
  }

  void sum_rows(double* out, const double* matrix, size_t rows, size_t columns) const {
    multiply(out, 1, ones_, 0, rows, 1, matrix, columns);
  }

  static void transpose(double* out, const double* matrix, size_t rows, size_t columns) {
    for (size_t row = 0; row < rows; ++row) {
      for (size_t column = 0; column < columns; ++column) {
        out[column * rows + row] = matrix[row * columns + column];
      }
    }
  }

  static double dot(const double* a, const double* b, size_t size) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < size; ++i) sum += a[i] * b[i];
    return sum;
  }

  const double* from_oldest() const { return &transitions_[(lags_ - 1) * states_ * states_]; }

  // Sets the lag chain's step into frame `time`, and takes a message through it.
  void step_lags(const double* message, size_t time) {
    const double* chain = model_.chain + states_ + transition_count_;
    for (size_t from = 0; from < lags_; ++from) {
      for (size_t to = 0; to < lags_; ++to) {
        lag_step_[from * lags_ + to] = to >= time ? 0 : time == 1 ? 1 : chain[from * lags_ + to];
      }
    }
    multiply(mixed_, lags_, lag_step_, 1, lags_, lags_, message, histories_);
  }

  // Multiplies every row of a message by the frame's densities over its total.
  void weigh(double* __restrict message, size_t slot) const {
    const double* __restrict densities = &densities_[slot * padded_];
    const double rescale = 1 / totals_[slot];
    for (size_t row = 0; row < size_; row += states_) {
      for (size_t state = 0; state < states_; ++state) {
        message[row + state] *= densities[state] * rescale;
      }
    }
  }

  const double* gaussian(size_t mixture, size_t state) const {
    const size_t tile = (mixture * padded_ + state) / kTile;
    return model_.gaussians + tile * shape_.gaussian_rows * kTile + state % kTile;
  }

  // Finds the densities of Gaussians and states, relative to each frame's peak, and returns the
  // sum of the peaks' logarithms.
  double observe(const double* frames, size_t count) {
    const size_t stride = padded_ / kWidth<double>, vectors = shape_.mixtures * stride;
    for (size_t first = 0; first < count; first += block_.kCapacity) {
      block_.read(frames + first * shape_.features, lesser(block_.kCapacity, count - first));
      for (size_t mixture = 0; mixture < shape_.mixtures; ++mixture) {
        for (size_t state = 0; state < states_; state += kWidth<double>) {
          Doubles* out = &components_[first * vectors + mixture * stride + state / kWidth<double>];
          block_.log_densities(gaussian(mixture, state), out, vectors);
        }
      }
    }
    double peaks = 0;
    for (size_t slot = 0; slot < count; ++slot) {
      Doubles* components = &components_[slot * vectors];
      double peak = components[0][0];
      for (size_t mixture = 0; mixture < shape_.mixtures; ++mixture) {
        for (size_t state = 0; state < states_; ++state) {
          peak = greater(peak, component(slot, mixture, state));
        }
      }
      for (size_t state = 0; state < states_; state += kWidth<double>) {
        Doubles sum{};
        for (size_t at = state / kWidth<double>; at < vectors; at += stride) {
          const Doubles gap = components[at] - peak;
          sum += components[at] = exp(gap < 0 ? gap : Doubles{});  // spare lanes may lie above
        }
        store(&densities_[slot * padded_ + state], sum);
      }
      peaks += peak;
    }
    return peaks;
  }

  double component(size_t slot, size_t mixture, size_t state) const {
    const size_t at = (slot * shape_.mixtures + mixture) * padded_ + state;
    return components_[at / kWidth<double>][at % kWidth<double>];
  }

  // Frame `slot` of the segment leaves its message at slot + 1.
  double forward_segment(const double* frames, size_t segment, size_t length) {
    const size_t first = segment * kSegment, count = lesser(kSegment, length - first);
    double log_likelihood = observe(frames + first * shape_.features, count);
    copy(forward_, &checkpoints_[segment * size_], size_);
    for (size_t slot = 0; slot < count; ++slot) {
      double* message = &forward_[(slot + 1) * size_];
      if (first + slot == 0) {
        fill(message, size_, 0.0);
        copy(message, model_.chain, states_);
      } else {
        predict(message - size_, message, first + slot);
      }
      sum_rows(marginal_, message, lags_ * recents_, states_);
      totals_[slot] = dot(marginal_, &densities_[slot * padded_], states_);
      weigh(message, slot);
      log_likelihood += __builtin_log(totals_[slot]);
    }
    return log_likelihood;
  }

  void predict(const double* previous, double* __restrict message, size_t time) {
    step_lags(previous, time);
    for (size_t lag = 0; lag + 1 < lags_; ++lag) {
      sum_rows(scratch_, &mixed_[lag * histories_], states_, recents_);
      for (size_t recent = 0; recent < recents_; ++recent, message += states_) {
        const double* row = &transitions_[origins_[lag * recents_ + recent]];
        const double mass = scratch_[recent];
        for (size_t state = 0; state < states_; ++state) message[state] = mass * row[state];
      }
    }
    multiply(message, recents_, &mixed_[size_ - histories_], 1, states_, recents_, from_oldest(),
             states_);
  }

  // Leaves the posterior of the frame's state in marginal_.
  void gather(const double* frame, size_t slot, size_t index) {
    const double* forward = &forward_[(slot + 1) * size_];
    for (size_t i = 0; i < size_; ++i) pulled_[i] = forward[i] * backward_[i];
    sum_rows(marginal_, pulled_, lags_ * recents_, states_);
    if (out_.state_posteriors) {
      copy(out_.state_posteriors + index * states_, marginal_, states_);
      for (size_t lag = 0; lag < lags_; ++lag) {
        out_.lag_posteriors[index * lags_ + lag] =
            dot(forward + lag * histories_, &backward_[lag * histories_], histories_);
      }
    }
    moments_.read(frame);
    for (size_t state = 0; state < states_; ++state) {
      if (marginal_[state] < kNegligible) continue;
      const double share = marginal_[state] / densities_[slot * padded_ + state];
      for (size_t mixture = 0; mixture < shape_.mixtures; ++mixture) {
        const double weight = share * component(slot, mixture, state);
        if (weight < kNegligible) continue;
        moments_.add(weight, gaussian(mixture, state),
                     out_.moments + (state * shape_.mixtures + mixture) * shape_.moment_rows);
      }
    }
  }

  // Counts the transitions into frame `time`, and moves the backward message to the frame before.
  void step_back(size_t slot, size_t time) {
    const double* previous = &forward_[slot * size_];
    step_lags(previous, time);
    weigh(backward_, slot);

    // pulled_[lag][history] is the weight of all that follows that history under that lag.
    for (size_t lag = 0; lag + 1 < lags_; ++lag) {
      double* pulled = &pulled_[lag * histories_];
      sum_rows(scratch_, &mixed_[lag * histories_], states_, recents_);
      for (size_t recent = 0; recent < recents_; ++recent) {
        const size_t origin = origins_[lag * recents_ + recent];
        const double* ahead = &backward_[lag * histories_ + recent * states_];
        const double mass = scratch_[recent];
        for (size_t state = 0; state < states_; ++state)
          flows_[origin + state] += mass * ahead[state];
        pulled[recent] = dot(&transitions_[origin], ahead, states_);
      }
      for (size_t oldest = 1; oldest < states_; ++oldest) {
        copy(pulled + oldest * recents_, pulled, recents_);
      }
    }
    const size_t last = size_ - histories_, square = states_ * states_;
    multiply(scratch_, states_, &mixed_[last], recents_, recents_, 1, &backward_[last], states_);
    for (size_t i = 0; i < square; ++i) flows_[transition_count_ - square + i] += scratch_[i];
    multiply(scratch_, recents_, &backward_[last], states_, states_, 1, transposed_, states_);
    transpose(&pulled_[last], scratch_, recents_, states_);

    double* lag_counts = out_.chain_counts + states_ + transition_count_;
    for (size_t from = 0; time > 1 && from < lags_; ++from) {
      for (size_t to = 0; to < lags_; ++to) {
        lag_counts[from * lags_ + to] +=
            lag_step_[from * lags_ + to] *
            dot(previous + from * histories_, &pulled_[to * histories_], histories_);
      }
    }
    multiply(backward_, lags_, lag_step_, lags_, lags_, 1, pulled_, histories_);
  }

  const Model& model_;
  const Expectations& out_;
  const Shape shape_;
  const size_t lags_, states_, histories_, recents_, size_, transition_count_, padded_, capacity_;
  FrameBlock<double> block_;
  Moments moments_;
  double lag_step_[kMaxLags * kMaxLags] = {};
  Buffer<Doubles> components_;  // [slots][mixtures][padded states]
  Buffer<double> densities_, totals_, forward_, backward_, checkpoints_;
  Buffer<double> mixed_, pulled_, scratch_, marginal_, ones_;
  Buffer<double> transitions_, transposed_;
  Buffer<double> flows_;    // the expected count of each transition, over its probability
  Buffer<size_t> origins_;  // [lags][recents]: where the row that a lag reads begins
};

}  // namespace edgebayes::sequence::EDGEBAYES_LEVEL
