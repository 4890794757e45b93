"""Times contenders side by side, so that a busy moment of the machine hits all of them alike."""

import statistics
import time
from collections.abc import Callable, Mapping


def time_side_by_side(
    contenders: Mapping[str, Callable[[], object]], seconds: float = 2.0, turn: float = 0.01
) -> dict[str, float]:
    """Seconds per call of each contender.

    The contenders take turns of about `turn` seconds until `seconds` have passed, three times
    each at least. A turn counts as its median call, which leaves out the cold caches at its
    start, and each contender is given its best turn.
    """
    for call in contenders.values():
        call()
    turns: dict[str, list[float]] = {name: [] for name in contenders}
    deadline = time.perf_counter() + seconds
    rounds = 0
    while rounds < 3 or time.perf_counter() < deadline:
        for name, call in contenders.items():
            turns[name].append(_median_call(call, turn))
        rounds += 1
    return {name: min(times) for name, times in turns.items()}


def _median_call(call: Callable[[], object], seconds: float) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
