// Checks the kernels against scalar references without Python, so that it can run under
// sanitizers and emulators. An argument scales the number of cases.
#include <cstdio>
#include <future>

#include "check.h"
#include "simd/level.h"

namespace edgebayes {
namespace {

struct Test {
  const char* name;
  void (*run)(Random&);
  int cases;
};

constexpr Test kTests[] = {
    {"head passes", head::test_passes, 200},
    {"head in reduced precision", head::test_reduced_precision, 10},
    {"head on threads", head::test_threads, 6},
    {"thread pool", head::test_pool, 5},
    {"sequence scoring", sequence::test_scoring, 40},
    {"sequence forward-backward", sequence::test_forward_backward, 40},
    {"sequence front end", sequence::test_front_end, 20},
};

int count_failures(const Test& test, int cases) {
  int failures = 0;
  for (int seed = 0; seed < cases; ++seed) {
    Random random(seed);
    try {
      // A thread's workspace only grows, and one left by a larger case would hide an overflow.
      std::async(std::launch::async, test.run, std::ref(random)).get();
    } catch (const std::exception& error) {
      std::printf("%s, seed %d: %s\n", test.name, seed, error.what());
      ++failures;
    }
  }
  return failures;
}

}  // namespace
}  // namespace edgebayes

int main(int argc, char** argv) {
  using namespace edgebayes;
  const double scale = argc > 1 ? std::stod(argv[1]) : 1;
  int failures = 0;
  for (int index = 0; index <= int(simd::supported_level()); ++index) {
    simd::cap_level(simd::Level(index));
    for (const Test& test : kTests) {
      const int cases = std::ceil(scale * test.cases), failed = count_failures(test, cases);
      std::printf("%s, %s: %d of %d passed\n", simd::level_name(simd::active_level()), test.name,
                  cases - failed, cases);
      std::fflush(stdout);
      failures += failed;
    }
  }
  return failures > 0;
}
