// The sequence kernels against the scalar reference. Every array has exactly its stated size.
#include <algorithm>
#include <future>
#include <numeric>

#include "sequence/front_end.h"
#include "sequence_reference.h"

namespace edgebayes::sequence {
namespace {

using Floats = std::vector<float>;

const Kernels& kernels() { return EDGEBAYES_DISPATCH(kKernels); }

Shape random_shape(Random& random) {
  const int lags = random.between(1, 4);
  const int states = random.between(1, lags == 1 ? 19 : lags == 2 ? 9 : 3);
  const int mixtures = random.between(1, 3), features = random.among({1, 2, 3, 5, 9, 17});
  return Shape(lags, states, mixtures, features, random.chance(0.4));
}

// Three sequences with gaps. The last is never empty.
struct Data {
  Data(size_t its_width, Random& random) : width(its_width) {
    for (const int least : {0, 0, 1}) {
      offsets.push_back(offsets.back() + random.between(least, random.among({3, 12, 70})));
    }
    frames.resize(offsets.back() * width);
    const double gaps = random.among({0., 0.1, 0.7});
    for (double& value : frames) value = random.chance(gaps) ? NAN : float(random.centred());
  }

  const double* start(size_t index) const { return frames.data() + offsets[index] * width; }
  size_t length(size_t index) const { return offsets[index + 1] - offsets[index]; }

  size_t width;
  std::vector<int64_t> offsets{0};
  Values frames;
};

// Appends `rows_of(item)` as [tiles][rows][lanes]. Spare lanes repeat the last item.
template <class Real, class RowsOf>
void tile(size_t items, const RowsOf& rows_of, std::vector<Real>& out) {
  for (size_t first = 0; first < items; first += kTileLanes<Real>) {
    for (size_t row = 0; row < rows_of(0).size(); ++row) {
      for (size_t item = first; item < first + kTileLanes<Real>; ++item) {
        out.push_back(rows_of(std::min(item, items - 1))[row]);
      }
    }
  }
  out.shrink_to_fit();
}

Floats bank_gaussians(const std::vector<Hmm>& models) {
  const size_t components = models[0].gaussians.size();
  const size_t group = models.size() <= kFewModels ? models.size() : kTileLanes<float>;
  Floats out;
  for (size_t first = 0; first < models.size(); first += group) {
    const auto rows_of = [&](size_t at) -> const Values& {
      return models[std::min(first + at % group, models.size() - 1)].gaussians[at / group].rows;
    };
    tile(components * group, rows_of, out);
  }
  return out;
}

}  // namespace

void test_scoring(Random& random) {
  const Shape shape = random_shape(random);
  const size_t count = random.among({1, 2, 3, 8, 9, 16, 17, 35});
  std::vector<Hmm> models;
  while (models.size() < count) models.emplace_back(shape, random);
  Floats gaussians = bank_gaussians(models), chains;
  tile(count, [&](size_t at) -> const Values& { return models[at].chain; }, chains);
  const Bank bank{shape, count, gaussians.data(), chains.data()};
  const Data data(shape.features, random);
  const Floats frames(data.frames.begin(), data.frames.end());

  // One thread scores whole sequences, while this one streams the last in pieces.
  Values whole(3 * count), streamed(count);
  auto scored = std::async(std::launch::async, [&] {
    kernels().score(bank, {frames.data(), data.offsets.data(), 3}, whole.data());
  });
  Floats message(chains.size() / shape.chain_rows * shape.message_rows);
  for (size_t age = 0, piece; age < data.length(2); age += piece) {
    piece = random.between(1, data.length(2) - age);
    kernels().advance(bank, &frames[(data.offsets[2] + age) * shape.features], piece, age,
                      message.data(), streamed.data());
  }
  scored.get();

  for (const size_t index : {0, 1, 2}) {
    const size_t model = index ? random.between(0, count - 1) : count - 1;
    const double wanted = models[model].log_likelihood(data.start(index), data.length(index));
    const double tolerance = 1e-4 + 1e-5 * std::abs(wanted);
    check_near(whole[index * count + model], wanted, tolerance, "a log-likelihood");
    if (index == 2) check_near(streamed[model], wanted, tolerance, "a streamed log-likelihood");
  }
}

void test_forward_backward(Random& random) {
  const Shape shape = random_shape(random);
  const Hmm model(shape, random);
  Values gaussians;
  for (size_t mixture = 0; mixture < shape.mixtures; ++mixture) {
    const auto rows_of = [&](size_t state) -> const Values& {
      return model.gaussians[state * shape.mixtures + mixture].rows;
    };
    tile(shape.states, rows_of, gaussians);
  }
  const Data data(shape.features, random);
  const size_t frames = data.offsets.back();
  Values counts(shape.chain_rows), moments(model.gaussians.size() * shape.moment_rows);
  Values states(frames * shape.states), lags(frames * shape.lags);
  const double found = kernels().forward_backward(
      {shape, gaussians.data(), model.chain.data()}, {data.frames.data(), data.offsets.data(), 3},
      {counts.data(), moments.data(), states.data(), lags.data()});

  Values wanted;
  for (const int at : {0, 1, 2})
    wanted.push_back(model.log_likelihood(data.start(at), data.length(at)));
  check_near(found, wanted[0] + wanted[1] + wanted[2], 1e-8, "a log-likelihood");

  const size_t time = random.between(0, data.length(2) - 1), frame = data.offsets[2] + time;
  const size_t state = random.between(0, shape.states - 1);
  const auto posterior = [&](const Hmm::Filter& allowed) {
    return std::exp(model.log_likelihood(data.start(2), data.length(2), allowed) - wanted[2]);
  };
  check_near(states[frame * shape.states + state],
             posterior([&](size_t t, size_t x, size_t) { return t != time || x == state; }), 1e-9,
             "a state's posterior");
  check_near(lags[frame * shape.lags],
             posterior([&](size_t t, size_t, size_t z) { return t != time || z == 0; }), 1e-9,
             "a lag's posterior");

  double visits = 0, weight = 0;
  for (size_t at = 0; at < frames; ++at) visits += states[at * shape.states + state];
  for (size_t mixture = 0; mixture < shape.mixtures; ++mixture) {
    weight += moments[(state * shape.mixtures + mixture) * shape.moment_rows];
  }
  check_near(weight, visits, 1e-6, "a state's weight");
  const double arrivals =
      std::accumulate(counts.begin(), counts.end() - shape.lags * shape.lags, 0.);
  check_near(arrivals, frames, 1e-6, "a count of starts and transitions");
}

void test_front_end(Random& random) {
  const size_t channels = random.between(1, 37), span_count = random.between(0, 4);
  const Data data(channels + 1, random);
  std::vector<int64_t> kept(channels), tallies(9);
  std::iota(kept.begin(), kept.end(), 1);
  const Values centre(channels, 0.25), scale(channels, 2);
  const Floats spans(span_count, 5), motion_scale(span_count * channels);
  const size_t row = (1 + span_count) * channels;
  Floats features(data.offsets.back() * row);
  Values memory((2 + 2 * span_count) * channels);
  derive_features({data.width, channels, span_count, kept.data(), centre.data(), scale.data(),
                   spans.data(), motion_scale.data()},
                  {data.frames.data(), data.offsets.data(), 3},
                  {features.data(), tallies.data(), memory.data()});

  int observed = 0;
  for (size_t channel = 0; channel < channels; ++channel) {
    double sum = 0, weight = 0;
    for (size_t time = 0; time < data.length(2); ++time) {
      const double value = data.start(2)[time * data.width + 1 + channel] / 2 - 0.25;
      const float* found = &features[(data.offsets[2] + time) * row + channel];
      check(std::isnan(*found) == std::isnan(value), "gaps to stay where they are");
      sum *= 0.8, weight *= 0.8;
      if (std::isnan(value)) continue;
      sum += value, ++weight, ++observed;
      check_near(*found, value, 1e-6, "a standardised value");
      if (span_count) check_near(found[row - channels], value - sum / weight, 1e-5, "a motion");
    }
  }
  check_near(tallies[6], observed, 0, "a count of observed values");
}

}  // namespace edgebayes::sequence
