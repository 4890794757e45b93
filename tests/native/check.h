// What the native tests share: a check that throws, and seeded random choices.
#pragma once

#include <cmath>
#include <initializer_list>
#include <random>
#include <stdexcept>
#include <string>

namespace edgebayes {

inline void check(bool holds, const std::string& claim) {
  if (!holds) throw std::runtime_error("expected " + claim);
}

inline void check_near(double found, double wanted, double tolerance, const char* name) {
  if (std::abs(found - wanted) <= tolerance) return;
  check(false, std::string(name) + " of " + std::to_string(wanted) + " +- " +
                   std::to_string(tolerance) + ", got " + std::to_string(found));
}

class Random {
 public:
  explicit Random(int seed) : bits_(seed) {}

  int between(int least, int most) { return least + bits_() % (most - least + 1); }
  double uniform(double least, double most) { return least + (most - least) * bits_() * 0x1p-32; }
  bool chance(double rate) { return uniform(0, 1) < rate; }
  // With a mean of 0 and a variance of 1.
  double centred() { return uniform(-1, 1) * std::sqrt(3); }

  template <class T>
  T among(std::initializer_list<T> options) {
    return options.begin()[bits_() % options.size()];
  }

 private:
  std::mt19937 bits_;
};

// Each test checks one random case, at the active SIMD level.
namespace head {
void test_passes(Random&);
void test_reduced_precision(Random&);
void test_threads(Random&);
void test_pool(Random&);
}  // namespace head

namespace sequence {
void test_scoring(Random&);
void test_forward_backward(Random&);
void test_front_end(Random&);
}  // namespace sequence

}  // namespace edgebayes
