"""Asks the compiler's cost model about timed schedules, and says how well it picks among them."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import qgemm
from cost_model.timings import Record

Floats = NDArray[np.float64]


class Model:
    """A running qgemm-estimate that knows the shapes. Arrays have an entry for each schedule."""

    def __init__(self, card: str, shapes: Sequence[Record], groups: bool = False) -> None:
        tool = qgemm.library_path().parents[1] / "bin" / "qgemm-estimate"
        self._tool = subprocess.Popen(
            tool, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.costs: dict[str, float] = self._ask(card=card, groups=groups)
        # Constants that say how a shape's kernels worked, where today's differ.
        self._fixed = np.array([json.dumps(shape.get("fixed", {})) for shape in shapes])
        self.defaults: list[str] = [
            self._ask(
                program=shape["program"],
                sm_count=shape["sm_count"],
                schedules=[each["schedule"] for each in shape["schedules"]],
            )
            for shape in shapes
        ]
        counts = [len(shape["schedules"]) for shape in shapes]
        self.starts = np.cumsum([0, *counts[:-1]])
        self.owners = np.repeat(np.arange(len(shapes)), counts)
        self.times: Floats = np.array(
            [each["microseconds"] for shape in shapes for each in shape["schedules"]]
        )
        # Each time over its shape's best.
        self.losses: Floats = self.times / np.minimum.reduceat(self.times, self.starts)[self.owners]

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self._tool.communicate()

    def _ask(self, **request: Any) -> Any:
        print(json.dumps(request), file=self._tool.stdin, flush=True)
        if not (line := self._tool.stdout and self._tool.stdout.readline()):
            raise qgemm.Error("expected an answer from qgemm-estimate, but it has ended")
        return json.loads(line)

    def estimate(self, costs: Mapping[str, float]) -> Floats:
        """Cycles. A constant that `costs` lacks is the card's."""
        cycles = np.empty_like(self.times)
        for fixed in set(self._fixed):
            own = (self._fixed == fixed)[self.owners]
            cycles[own] = np.array(self._ask(costs={**costs, **json.loads(fixed)}))[own]
        return cycles / 1000

    def find_regrets(self, costs: Mapping[str, float]) -> Floats:
        """For each shape: the time of the schedule with the least estimate, over the best time."""
        order = np.lexsort((self.estimate(costs), self.owners))
        return np.asarray(np.take(self.losses, order[self.starts]), np.float64)
