// Heads of random layers in awkward sizes.
#pragma once

#include <deque>
#include <vector>

#include "check.h"
#include "head/layers.h"

namespace edgebayes::head {

class RandomHead {
 public:
  RandomHead(Random& random, int inputs) : features(inputs), width(inputs), random_(random) {}

  // Only about the share `kept` of the weights is not zero.
  void add_dense(int outputs, double kept, double noise) {
    layers.emplace_back(weights(width, outputs, kept, noise));
    width = outputs;
  }

  void add_convolution(int outputs, double kept, double noise) {
    const Window it = window();
    layers.emplace_back(Convolution{it, weights(taps_in(it), outputs, kept, noise)});
    width = outputs * positions(it);
  }

  void add_max_pool() {
    const Window it = window();
    layers.emplace_back(MaxPool{it});
    width = it.channels * positions(it);
  }

  // Adds nothing if the width has no small divisor.
  void add_winners() {
    const int units = width % 2 == 0 && random_.chance(0.6) ? 2 : divisor(width, kMostUnits);
    const int area = random_.chance(0.6) ? 1 : divisor(width / units, width);
    if (units > 1) layers.emplace_back(Winners{units, area});
  }

  void add_relu() { layers.emplace_back(Activation{Function::kRelu, 0}); }

  void add_any() {
    const int kind = random_.between(0, 11);
    const double kept = random_.among({1., 1., 0.3, 0.1, 0.03, 0.});
    const double noise = random_.among({0., 0.1, 0.5, 0.5});
    if (kind < 4) {
      add_dense(random_.between(1, random_.among({4, 20, 70, 200})), kept, noise);
    } else if (kind < 6 && width < 300) {
      add_convolution(random_.between(1, 9), kept, noise);
    } else if (kind < 7) {
      add_max_pool();
    } else if (kind < 9) {
      add_winners();
    } else if (kind < 10) {
      layers.emplace_back(Activation{Function(random_.between(0, 6)), 0.25f});
    } else if (kind < 11) {
      layers.emplace_back(Dropout{random_.among({0., 0.25, 0.5})});
    } else {
      layers.emplace_back(Affine{array(width, 0.5, 1.5), array(width, -1, 1)});
    }
    if (kind < 6 && random_.chance(0.7)) random_.chance(0.5) ? add_relu() : add_winners();
  }

  std::vector<float> rows(int count) {
    std::vector<float> values(count * features);
    for (float& value : values) value = random_.centred();
    return values;
  }

  const int features;
  int width;  // of the last layer
  std::vector<Layer> layers;

 private:
  float* array(size_t size, double least, double most) {
    std::vector<float>& values = arrays_.emplace_back(size);
    for (float& value : values) value = random_.uniform(least, most);
    return values.data();
  }

  Dense weights(int inputs, int outputs, double kept, double noise) {
    const double size = std::sqrt(3 / (kept * inputs + 1));
    float* mean = array(inputs * outputs, -size, size);
    float* std = array(inputs * outputs, 0.9 * noise * size, noise * size);
    for (int at = 0; kept < 1 && at < inputs * outputs; ++at) {
      if (!random_.chance(kept)) mean[at] = std[at] = 0;
    }
    const float* bias = array(outputs, -0.5, 0.5);
    const float* bias_std = random_.chance(0.2 + noise) ? array(outputs, 0, 0.3) : nullptr;
    return {inputs, outputs, mean, bias, noise > 0 ? std : nullptr, bias_std};
  }

  int divisor(int number, int most) {
    int candidate = random_.between(1, std::min(number, most));
    while (number % candidate) --candidate;
    return candidate;
  }

  Axis axis(int length) {
    const int size = random_.between(1, 5), padding = random_.between(0, size / 2);
    const int stride = random_.among({1, 1, 2, 3});
    return size <= length + 2 * padding ? Axis{length, size, stride, padding} : axis(length);
  }

  Window window() {
    const int channels = divisor(width, 8), height = divisor(width / channels, 16);
    return {channels, axis(height), axis(width / channels / height)};
  }

  Random& random_;
  std::deque<std::vector<float>> arrays_;
};

}  // namespace edgebayes::head
