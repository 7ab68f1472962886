"""Times GPU work with cold caches, without host overhead and without throttling bias.

A contender is a list of calls, each on inputs of its own. Together the inputs are several times
the size of L2, so no call finds its data cached. The list runs as one CUDA graph.
"""

import contextlib
import fcntl
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch

Call = Callable[[], object]
Calls = Sequence[Call]

L2_MULTIPLE = 5
MAX_INPUT_SETS = 128
MIN_CALLS_PER_GRAPH = 8
ROUNDS = 9
# A card reaches its power limit within tens of milliseconds, and recovers as fast.
REST_SECONDS = 0.03
# A short turn hardly warms it, and gets a rest of at most so many times its length.
REST_PER_TURN = 5


def card_name() -> str:
    return str(torch.cuda.get_device_name())


@contextlib.contextmanager
def use_gpu(alone: bool) -> Iterator[None]:
    """Lets benchmarks start together: they prepare side by side, and each is timed alone."""
    with Path(tempfile.gettempdir(), f"qgemm-benchmarks-{os.getuid()}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


def count_input_sets(bytes_per_call: int) -> int:
    """How many input sets a contender needs if each call reads this many bytes."""
    cache = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    wanted = math.ceil(L2_MULTIPLE * int(cache) / max(bytes_per_call, 1))
    return min(max(wanted, 2), MAX_INPUT_SETS)


class Replay:
    """A contender's calls, captured once. They must launch on PyTorch's current stream."""

    def __init__(self, calls: Calls) -> None:
        # The graph has only the addresses of their tensors.
        self._calls = calls
        schedule = list(calls) * math.ceil(MIN_CALLS_PER_GRAPH / len(calls))
        self._length = len(schedule)
        self._graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        # A first call may load modules or allocate, which a capture forbids.
        with torch.cuda.stream(stream):
            for call in calls:
                call()
        torch.cuda.synchronize()
        with torch.cuda.graph(self._graph, stream=stream):
            for call in schedule:
                call()
        # A fault or a hang then shows before the race, where it costs no other contender.
        self._graph.replay()
        torch.cuda.synchronize()

    def measure(self) -> float:
        before = torch.cuda.Event(enable_timing=True)
        after = torch.cuda.Event(enable_timing=True)
        # The untimed replay wakes the card, and hides the launch of the timed one.
        self._graph.replay()
        before.record()
        self._graph.replay()
        after.record()
        after.synchronize()
        return 1000 * float(before.elapsed_time(after)) / self._length


def take_turns(
    replays: Sequence[Replay],
    rest_seconds: float,
    after_round: Callable[[], object],
    rounds: int = ROUNDS,
) -> dict[Replay, float]:
    """The median microseconds per call of each. They take turns, after a rest."""
    samples: dict[Replay, list[float]] = {replay: [] for replay in replays}
    rest = rest_seconds
    for _ in range(rounds):
        for replay in replays:
            time.sleep(rest)
            start = time.perf_counter()
            samples[replay].append(replay.measure())
            rest = min(REST_PER_TURN * (time.perf_counter() - start), rest_seconds)
        after_round()
    return {replay: statistics.median(times) for replay, times in samples.items()}
