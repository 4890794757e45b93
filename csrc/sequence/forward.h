// The forward recursion for many models at once, one to a lane, in single precision.
#pragma once

#include "sequence/emission.h"

namespace edgebayes::sequence::EDGEBAYES_LEVEL {

// Works on the models in one vector's lanes. A history is a number in base `states` whose most
// significant digit is the oldest state. Frames before the first count as state 0.
class Forward {
  static constexpr size_t kTile = kTileLanes<float>;
  static constexpr size_t kBlock = FrameBlock<float>::kCapacity;

 public:
  explicit Forward(const Bank& bank)
      : bank_(bank),
        shape_(bank.shape),
        histories_(shape_.histories),
        recents_(histories_ / shape_.states),
        block_(shape_),
        densities_(kBlock * shape_.states * shape_.mixtures),
        packed_(bank.models <= kFewModels
                    ? kBlock * (shape_.states * shape_.mixtures * bank.models / kWidth<float> + 1)
                    : 0),
        chain_(shape_.chain_rows),
        message_(shape_.message_rows),
        next_(shape_.message_rows),
        origins_(recents_ * shape_.lags) {
    for (size_t recent = 0; recent < recents_; ++recent) {
      for (size_t lag = 0, rest = recent; lag < shape_.lags; ++lag, rest /= shape_.states) {
        origins_[recent * shape_.lags + lag] = lag * shape_.states + rest % shape_.states;
      }
    }
  }

  // Turns to the models from `first` on.
  void select(size_t first) {
    first_ = first;
    const float* chain = lanes_of(bank_.chains, shape_.chain_rows);
    for (size_t row = 0; row < shape_.chain_rows; ++row)
      chain_[row] = vector_at(chain + row * kTile);
  }

  void load_message(const float* message) {
    const float* source = lanes_of(message, shape_.message_rows);
    for (size_t row = 0; row < shape_.message_rows; ++row)
      message_[row] = vector_at(source + row * kTile);
  }

  void store_message(float* message) const {
    float* target = lanes_of(message, shape_.message_rows);
    for (size_t row = 0; row < shape_.message_rows; ++row)
      store(target + row * kTile, message_[row]);
  }

  // Takes the message, which has seen `age` frames, through `count` more.
  void run(const float* frames, size_t count, size_t age, double* log_likelihoods) {
    for (size_t frame = 0; frame < count; frame += kBlock) {
      observe(frames + frame * shape_.features, lesser(kBlock, count - frame));
      consume(age + frame, log_likelihoods);
    }
  }

 private:
  // Finds each state's density for up to kBlock frames, relative to that frame's peak.
  void observe(const float* frames, size_t count) {
    const size_t components = shape_.states * shape_.mixtures;
    count_ = count;
    block_.read(frames, count);
    bank_.models <= kFewModels ? evaluate_packed(components) : evaluate(components);
    for (size_t frame = 0; frame < count; ++frame) {
      Floats* densities = &densities_[frame * components];
      Floats peak = densities[0];
      for (size_t c = 1; c < components; ++c) peak = max(peak, densities[c]);
      for (size_t state = 0, c = 0; state < shape_.states; ++state) {
        Floats sum{};
        for (size_t m = 0; m < shape_.mixtures; ++m) sum += exp(densities[c++] - peak);
        densities[state] = sum;
      }
      peaks_[frame] = peak;
    }
  }

  void consume(size_t age, double* log_likelihoods) {
    const size_t models = lesser(kWidth<float>, bank_.models - first_);
    for (size_t frame = 0; frame < count_; ++frame) {
      const Floats* densities = &densities_[frame * shape_.states * shape_.mixtures];
      if (age + frame == 0) {
        start(densities);
      } else if (shape_.lags == 1) {
        step<1>(densities, age + frame);
      } else if (shape_.lags == 2) {
        step<2>(densities, age + frame);
      } else {
        step<0>(densities, age + frame);
      }
      const Floats gain = peaks_[frame] + log(message_[shape_.message_rows - 1]);
      for (size_t lane = 0; lane < models; ++lane) log_likelihoods[first_ + lane] += gain[lane];
    }
  }

  template <class Float>
  Float* lanes_of(Float* tiles, size_t rows) const {
    return tiles + first_ / kTile * rows * kTile + first_ % kTile;
  }

  void evaluate(size_t components) {
    const size_t rows = shape_.gaussian_rows;
    const float* gaussians = lanes_of(bank_.gaussians, components * rows);
    for (size_t c = 0; c < components; ++c) {
      block_.log_densities(gaussians + c * rows * kTile, &densities_[c], components);
    }
  }

  // The lanes past the last model receive other Gaussians' densities, and are never reported.
  void evaluate_packed(size_t components) {
    const size_t vectors = (components * bank_.models + kWidth<float> - 1) / kWidth<float>;
    for (size_t vector = 0, lane = 0; vector < vectors; ++vector, lane += kWidth<float>) {
      const float* tile = bank_.gaussians + lane / kTile * shape_.gaussian_rows * kTile;
      block_.log_densities(tile + lane % kTile, &packed_[vector], vectors);
    }
    for (size_t frame = 0; frame < count_; ++frame) {
      const float* densities = reinterpret_cast<const float*>(&packed_[frame * vectors]) + first_;
      for (size_t c = 0; c < components; ++c) {
        densities_[frame * components + c] = vector_at(densities + c * bank_.models);
      }
    }
  }

  void start(const Floats* densities) {
    fill<Floats>(message_, shape_.message_rows, Floats{});
    Floats* lag_one = &message_[shape_.lags == 1 ? 0 : histories_];
    for (size_t state = 0; state < shape_.states; ++state) {
      lag_one[state] = chain_[state] * densities[state];
      message_[shape_.message_rows - 1] += lag_one[state];
    }
  }

  // kLags is the number of lags, or 0 to read it at run time.
  template <size_t kLags>
  void step(const Floats* densities, size_t time) {
    const size_t lags = kLags ? kLags : shape_.lags, longest = lags - 1;
    const size_t states = shape_.states, histories = histories_, recents = recents_;
    const Floats* __restrict transitions = &chain_[states];
    const Floats* __restrict from_oldest = transitions + longest * states * states;
    const Floats* __restrict message = message_;
    Floats* __restrict next = next_;

    Floats lag_step[kMaxLags][kMaxLags];
    for (size_t from = 0; from < lags; ++from) {
      for (size_t to = 0; to < lags; ++to) {
        const Floats chance = transitions[lags * states * states + from * lags + to];
        lag_step[from][to] = to <= time ? chance : Floats{};
      }
    }
    fill(next + histories, longest * recents, Floats{});

    const Floats rescale = 1 / message_[shape_.message_rows - 1];
    Floats total{};
    // `recent` is the last lags - 1 states, and `kept` will be once `state` has joined them.
    for (size_t recent = 0, kept = 0; recent < recents; ++recent) {
      const size_t* origins = &origins_[recent * lags];
      const auto finish = [&](size_t state, Floats by_longest_lag) {
        Floats joint[kMaxLags];
        const Floats density = densities[state] * rescale;
        for (size_t lag = 0; lag < longest; ++lag) {
          joint[lag] = message[histories + lag * recents + recent] *
                       transitions[origins[lag] * states + state] * density;
        }
        joint[longest] = by_longest_lag * density;
        Floats any_lag = joint[0];
        for (size_t lag = 1; lag < lags; ++lag) any_lag += joint[lag];
        total += any_lag;
        for (size_t to = 0; to < lags; ++to) {
          Floats sum = joint[0] * lag_step[0][to];
          for (size_t from = 1; from < lags; ++from) sum += joint[from] * lag_step[from][to];
          if (to == longest) {
            next[recent * states + state] = sum;
          } else {
            next[histories + to * recents + kept] += sum;
          }
        }
        kept = kept + 1 == recents ? 0 : kept + 1;
      };

      size_t state = 0;
      for (; state + 4 <= states; state += 4) {
        Floats sums[4] = {};
        for (size_t oldest = 0; oldest < states; ++oldest) {
          const Floats mass = message[oldest * recents + recent];
          for (size_t i = 0; i < 4; ++i) sums[i] += mass * from_oldest[oldest * states + state + i];
        }
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; ++i) finish(state + i, sums[i]);
      }
      for (; state < states; ++state) {
        Floats sum{};
        for (size_t oldest = 0; oldest < states; ++oldest) {
          sum += message[oldest * recents + recent] * from_oldest[oldest * states + state];
        }
        finish(state, sum);
      }
    }
    next[shape_.message_rows - 1] = total;
    message_.swap(next_);
  }

  const Bank& bank_;
  const Shape shape_;
  const size_t histories_, recents_;
  size_t first_ = 0, count_ = 0;
  FrameBlock<float> block_;
  Floats peaks_[kBlock] = {};
  Buffer<Floats> densities_, packed_, chain_, message_, next_;
  Buffer<size_t> origins_;  // [recents][lags]: the row of transitions that a lag reads
};

}  // namespace edgebayes::sequence::EDGEBAYES_LEVEL
