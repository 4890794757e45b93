// Shares work with a process-wide pool of threads.
#pragma once

namespace edgebayes::head {

using Task = void (*)(const void* closure, int index, int seat);

// Runs the task for each index below `count`, on the calling thread and up to `threads - 1`
// others. Tasks that run at once have different seats, all below `threads`. The caller never
// waits for a worker to wake, and works alone while another caller has the pool.
void run_tasks(int count, int threads, Task task, const void* closure);

// `threads`, or 1 for a while after sharing work has cost more time than it saved, as it does when
// the processors are busy with other things.
int worth_asking(int threads);

template <class Body>
void parallel_for(int count, int threads, const Body& body) {
  if (count == 1 || threads == 1) {
    for (int index = 0; index < count; ++index) body(index, 0);
    return;
  }
  const Task task = [](const void* closure, int index, int seat) {
    (*static_cast<const Body*>(closure))(index, seat);
  };
  run_tasks(count, threads, task, &body);
}

// How many threads a job deserves, given the bytes of weights that it multiplies. Below about
// ten microseconds a share, handing it over costs more than it saves.
static constexpr int threads_for(double bytes, int threads) {
  const double shares = bytes / (1 << 20);
  return shares < 2 ? 1 : shares < threads ? static_cast<int>(shares) : threads;
}

}  // namespace edgebayes::head
