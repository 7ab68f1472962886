"""Says what fused, what did not, and why."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Fusion:
    """Products of one input, and the names of the ops that their program took over.

    `launches` is 0 if the products stay as they are, and else is for the example's number of rows.
    `notes` say why there are more than one, and why neighbouring ops stay outside.
    """

    shapes: tuple[str, ...]
    launches: int = 0
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    program: str = field(default="", compare=False, repr=False)

    def __str__(self) -> str:
        weights = ", ".join(self.shapes)
        launches = {0: "not fused", 1: "1 launch"}.get(self.launches, f"{self.launches} launches")
        lines = [f"{weights}: {launches}"]
        for title, names in (("before", self.before), ("after", self.after)):
            lines += [f"{title}: {_count(names)}"] if names else []
        return "\n    ".join([*lines, *self.notes])


def _count(names: Iterable[str]) -> str:
    return ", ".join(name if n == 1 else f"{n} {name}" for name, n in Counter(names).items())


@dataclass
class Report:
    """The fusions of a graph, in its order."""

    fusions: list[Fusion] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"{n} x {fusion}" for fusion, n in Counter(self.fusions).items()]
        return "\n".join(lines) or "no products"
