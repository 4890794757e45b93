#include "head/parallel.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "simd/level.h"

namespace edgebayes::head {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// Long enough to bridge the gap between two layers, and no longer.
constexpr auto kSpinTime = 100us;

// Returns whether the condition came true within the spin time.
template <class Condition>
bool spin_until(Condition condition) {
  const auto deadline = Clock::now() + kSpinTime;
  while (!condition()) {
    if (Clock::now() > deadline) return false;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  return true;
}

struct Job {
  Task task;
  const void* closure;
  int count;
  int seats;
  std::atomic<int> next_index{0};
  std::atomic<int> next_seat{1};

  // Returns how many tasks it ran.
  int work(int seat) {
    int done = 0;
    for (int index; (index = next_index++) < count; ++done) task(closure, index, seat);
    return done;
  }
};

// Keeps account of the time that sharing work saves. A loss that recent gains do not cover is
// followed by a rest so long that it comes to about 1% of the time.
class Ledger {
 public:
  bool resting() const { return Clock::now() < rest_until_.load(); }

  void enter(Clock::duration saved) {
    balance_ = std::min<Clock::duration>(balance_ + saved, kMostCredit);
    if (balance_ >= 0us) return;
    rest_until_ = Clock::now() + std::min<Clock::duration>(-100 * balance_, kLongestRest);
    balance_ = 0us;
  }

 private:
  static constexpr auto kMostCredit = 500us;
  static constexpr auto kLongestRest = 1s;
  Clock::duration balance_ = kMostCredit;
  std::atomic<Clock::time_point> rest_until_{};
};

class Pool {
 public:
  bool resting() const { return ledger_.resting(); }

  void run(Job& job) {
    if (taken_.exchange(true)) {
      job.work(0);
      return;
    }
    const int helpers = job.seats - 1;
    hire(helpers);
    const auto start = Clock::now();
    job_ = &job;
    ++jobs_posted_;
    if (const int missing = helpers - (workers_ - sleepers_); missing > 0) {
      const std::lock_guard lock(mutex_);
      for (int woken = 0; woken < missing; ++woken) wake_.notify_one();
    }
    const auto posted = Clock::now();
    const int own = job.work(0);
    const auto working = Clock::now() - posted;
    job_ = nullptr;
    while (!spin_until([this] { return visitors_ == 0; })) std::this_thread::yield();
    // Work in one piece runs about an eighth faster than the same work in shares.
    const auto alone = working * job.count / std::max(own, 1) * 7 / 8;
    ledger_.enter(alone - (Clock::now() - start));
    taken_ = false;
  }

 private:
  void hire(int workers) {
    try {
      for (; workers_ < workers; ++workers_) {
        std::thread(&Pool::serve, this, jobs_posted_.load()).detach();
      }
    } catch (const std::system_error&) {
      // The system allows no more threads, and the job needs none.
    }
  }

  void serve(uint64_t seen) {
    const simd::FlushSubnormals flush;
    const auto posted = [&] { return jobs_posted_ != seen; };
    for (bool needed = true;;) {
      if (!needed || !spin_until(posted)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        wake_.wait(lock, posted);
        --sleepers_;
      }
      seen = jobs_posted_;
      needed = visit();
    }
  }

  // Helps with the current job, if there is one. Returns false if its seats were all taken.
  bool visit() {
    bool needed = true;
    ++visitors_;
    if (Job* job = job_) {
      const int seat = job->next_seat++;
      needed = seat < job->seats;
      if (needed) job->work(seat);
    }
    --visitors_;
    return needed;
  }

  std::atomic<bool> taken_{false};
  int workers_ = 0;  // guarded by taken_
  Ledger ledger_;    // likewise, to enter
  std::atomic<Job*> job_{nullptr};
  std::atomic<uint64_t> jobs_posted_{0};
  std::atomic<int> visitors_{0};
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable wake_;
};

// Never destroyed, as its threads outlive `main`. A forked child has none of those threads and
// may have inherited a held lock, so it starts a new pool.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

int worth_asking(int threads) { return threads > 1 && pool->resting() ? 1 : threads; }

void run_tasks(int count, int threads, Task task, const void* closure) {
  Job job{task, closure, count, count < threads ? count : threads};
  pool->run(job);
}

}  // namespace edgebayes::head
