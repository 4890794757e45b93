#include "head/parallel.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "simd/level.h"

namespace edgebayes::head {
namespace {

// Long enough to bridge the gap between two layers, and no longer.
constexpr std::chrono::microseconds kSpinTime{100};

// Returns whether the condition came true within the spin time.
template <class Condition>
bool spin_until(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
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

  void work(int seat) {
    for (int index; (index = next_index++) < count;) task(closure, index, seat);
  }
};

class Pool {
 public:
  void run(Job& job) {
    if (taken_.exchange(true)) return job.work(0);
    const int helpers = job.seats - 1;
    hire(helpers);
    job_ = &job;
    ++jobs_posted_;
    if (const int missing = helpers - (workers_ - sleepers_); missing > 0) {
      const std::lock_guard lock(mutex_);
      for (int woken = 0; woken < missing; ++woken) wake_.notify_one();
    }
    job.work(0);
    job_ = nullptr;
    while (!spin_until([this] { return visitors_ == 0; })) std::this_thread::yield();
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

void run_tasks(int count, int threads, Task task, const void* closure) {
  Job job{task, closure, count, count < threads ? count : threads};
  pool->run(job);
}

}  // namespace edgebayes::head
