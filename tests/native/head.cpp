// The head's engine against the scalar reference, and its threads against one thread.
#include <atomic>
#include <chrono>
#include <future>
#include <numeric>
#include <thread>

#include "head/engine.h"
#include "head/parallel.h"
#include "head_reference.h"
#include "random_head.h"

namespace edgebayes::head {
namespace {

using Floats = std::vector<float>;

constexpr uint64_t kKey = 7;
constexpr double kLeastMargin = 1e-4;  // nearer than this, float32 may draw another winner

Floats logits_of(const Engine& engine, const Engine::Batch& batch) {
  Floats logits(batch.rows * batch.samples * engine.classes());
  engine.logits(batch, logits.data());
  return logits;
}

// The promise is an RMS error within 2% of each logit's spread, plus 0.001.
void check_logits(const float* logits, const std::vector<Pass>& exact, size_t first_sample) {
  const size_t classes = exact[0].values.size(), samples = exact.size();
  for (size_t label = 0; label < classes; ++label) {
    double mean = 0, variance = 0, error = 0;
    for (const Pass& pass : exact) mean += pass.values[label] / samples;
    for (const Pass& pass : exact) variance += std::pow(pass.values[label] - mean, 2) / samples;
    for (size_t at = first_sample; at < samples; ++at) {
      if (exact[at].margin < kLeastMargin) continue;
      const double found = logits[(at - first_sample) * classes + label];
      error += std::pow(found - exact[at].values[label], 2) / samples;
    }
    check_near(std::sqrt(error), 0, 0.02 * std::sqrt(variance) + 0.001, "a logit's error");
  }
}

double entropy_of(const std::vector<double>& probabilities) {
  double entropy = 0;
  for (const double p : probabilities) entropy -= p > 0 ? p * std::log(p) : 0;
  return entropy;
}

// Of the batch's last row, given its logits.
void check_summary(const Engine& engine, const Engine::Batch& batch, const float* logits) {
  const int classes = engine.classes();
  std::vector<double> mean(classes), pass(classes);
  double of_a_pass = 0;
  for (int sample = 0; sample < batch.samples; ++sample) {
    for (double& value : pass) value = std::exp(double{*logits++});
    const double total = std::accumulate(pass.begin(), pass.end(), 0.);
    for (int at = 0; at < classes; ++at) mean[at] += (pass[at] /= total) / batch.samples;
    of_a_pass += entropy_of(pass) / batch.samples;
  }
  Floats probabilities(batch.rows * classes), entropy(batch.rows), information(batch.rows);
  engine.summarise(batch, {probabilities.data(), entropy.data(), information.data()});
  for (int at = 0; at < classes; ++at) {
    check_near(probabilities.end()[at - classes], mean[at], 1e-5, "a probability");
  }
  check_near(entropy.back(), entropy_of(mean), 1e-4, "an entropy");
  check_near(information.back(), entropy_of(mean) - of_a_pass, 1e-4, "a mutual information");
}

void check_head(RandomHead& head, const Sampling& sampling, size_t count, int first_sample) {
  const Engine engine(head.features, head.layers, sampling);
  Floats rows = head.rows(count);
  const Engine::Batch batch{rows.data(), count, kKey, first_sample,
                            sampling.samples - first_sample};
  const Floats logits = logits_of(engine, batch);
  const float* last = &logits[(count - 1) * batch.samples * head.width];
  const std::vector<double> row(rows.end() - head.features, rows.end());
  check_logits(last, exact_passes(head.layers, row, sampling, kKey), first_sample);
  check_summary(engine, batch, last);

  rows.back() = NAN;
  try {
    logits_of(engine, batch);
  } catch (const std::invalid_argument&) {
    return;
  }
  check(false, "NaN to be refused");
}

// On a busy machine the pool would rest, and leave nothing to test.
void wait_for_pool() {
  while (worth_asking(2) == 1) std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

}  // namespace

void test_passes(Random& random) {
  RandomHead head(random, random.between(1, random.among({5, 40, 150})));
  for (int left = random.between(0, 5); left > 0; --left) head.add_any();
  Sampling sampling{random.among({1, 2, 7, 16, 17, 40, 49, 67}), random.chance(0.15),
                    random.among({1.f, 1.7f}), 1, std::nullopt};
  if (random.chance(0.5)) sampling.key = kKey;
  const int first_sample = kMostLanes * random.between(0, (sampling.samples - 1) / kMostLanes);
  const int rows = random.among({1, 1, 2, 3, 17, 35});
  check_head(head, sampling, rows, random.chance(0.3) ? first_sample : 0);
}

// Only wide, noisy layers run in 16 bits. They share scratch with the first, however small that is.
void test_reduced_precision(Random& random) {
  const bool widens = random.chance(0.5);
  RandomHead head(random, widens ? random.between(5, 60) : random.between(200, 700));
  const double noise = random.among({0.05, 0.2, 0.5, 1.});
  for (const int most : {widens ? 70 : 270, widens ? 500 : 130, 130}) {
    head.add_dense(random.between(most / 2, most), 1, noise);
    head.add_relu();
  }
  head.add_dense(random.between(2, 40), 1, noise);
  const Sampling sampling{random.among({40, 67}), false, 1, 1, kKey};
  check_head(head, sampling, random.among({1, 5}), 0);
}

// One row shares each layer among the threads, and a batch shares out its rows.
void test_threads(Random& random) {
  const int kind = random.between(0, 2);
  RandomHead head(random, kind == 0 ? 6 * 15 * 14 : random.between(1100, 1300));
  if (kind == 0) head.add_convolution(32, 1, 0.5);
  if (kind > 0) head.add_dense(2 * random.between(500, 550), kind == 1 ? 1 : 0.05, 0.5);
  kind == 1 ? head.add_relu() : head.add_winners();
  head.add_dense(random.between(100, 230), kind == 1 ? 1 : 0.05, 0.5);
  const Engine alone(head.features, head.layers, {40, false, 1, 1, std::nullopt});
  const Engine shared(head.features, head.layers, {40, false, 1, 3, std::nullopt});
  const size_t count = random.among({1, 1, 4});
  const Floats rows = head.rows(count);
  const Engine::Batch batch{rows.data(), count, kKey, 0, 40};
  const Floats wanted = logits_of(alone, batch);
  const auto call = [&] { check(logits_of(shared, batch) == wanted, "the logits of one thread"); };

  wait_for_pool();
  auto other_caller = std::async(std::launch::async, call);
  call();
  other_caller.get();
}

void test_pool(Random& random) {
  const int count = random.between(2, 50), threads = random.between(2, 5);
  std::vector<int> runs(count), by_seat(threads);  // not atomic, so that a race is reported
  std::atomic<int> begun{0};
  parallel_for(count, threads, [&](int index, int seat) {
    for (++begun; begun < 2;) std::this_thread::yield();  // until a second thread has joined
    ++runs.at(index);
    ++by_seat.at(seat);
  });
  check(runs == std::vector<int>(count, 1), "each task to run once");
  check(*std::max_element(by_seat.begin(), by_seat.end()) < count, "several seats to be used");
}

}  // namespace edgebayes::head
