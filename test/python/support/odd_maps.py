"""Linalg ops with any indexing maps, and what NumPy makes of them."""

import re
from dataclasses import dataclass

import numpy as np

_COMBINERS = {"addf": np.add, "maximumf": np.maximum, "minimumf": np.minimum}
_NAMES = "ijk"


def spell_type(shape):
    return f"tensor<{'x'.join([*map(str, shape), 'f32']).replace('None', '?')}>"


@dataclass(frozen=True)
class Nest:
    """Multiplies the elements that `reads` name, and stores or combines that at `write`.

    A map is the text of its results, over the loops i, j and k. Loops that `write` lacks are
    reductions if there is a `combiner`.
    """

    loops: tuple[int | None, ...]
    reads: tuple[str, ...]
    write: str
    combiner: str | None = None

    def lacks_extent(self, loop):
        maps = (*self.reads, self.write)
        return all(_NAMES[loop] not in re.split(r",\s*", each) for each in maps)

    def text(self, inputs, output):
        """Each operand is a name and a shape. Further inputs only give a loop its extent."""
        names = _NAMES[: len(self.loops)]
        carried = [name for loop, name in enumerate(names) if self.lacks_extent(loop)]
        maps = ", ".join(
            f"affine_map<({', '.join(names)}) -> ({each})>"
            for each in (*self.reads, *carried, self.write)
        )
        kinds = ", ".join(
            '"reduction"'
            if self.combiner and not re.search(rf"\b{name}\b", self.write)
            else '"parallel"'
            for name in names
        )
        term = "%term = arith.mulf %x0, %x1 : f32" * (len(self.reads) == 2)
        value = "%term" if term else "%x0"
        if self.combiner:
            term, value = f"{term}\n%new = arith.{self.combiner} %old, {value} : f32", "%new"
        return f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
          ins({", ".join(name for name, _ in inputs)}
            : {", ".join(spell_type(shape) for _, shape in inputs)})
          outs({output[0]} : {spell_type(output[1])}) {{
        ^bb0({"".join(f"%x{n}: f32, " for n in range(len(inputs)))}%old: f32):
          {term}
          linalg.yield {value} : f32
        }} -> {spell_type(output[1])}"""

    def list_carriers(self):
        return [(n,) for loop, n in enumerate(self.loops) if self.lacks_extent(loop)]

    def apply(self, inputs, init, rows=None):
        """`rows` is the dynamic extent."""
        points = np.indices([rows if n is None else n for n in self.loops])

        def locate(text):
            text = text.replace("floordiv", "//").replace("mod", "%")
            index = eval(f"({text},)" if text else "()", dict(zip(_NAMES, points, strict=False)))
            return tuple(np.broadcast_to(each, points.shape[1:]) for each in index)

        terms = np.prod([x[locate(at)] for x, at in zip(inputs, self.reads, strict=True)], 0)
        result = init.copy()
        if self.combiner:
            _COMBINERS[self.combiner].at(result, locate(self.write), terms)
        else:
            result[locate(self.write)] = terms
        return result


def draw_read(random, name, extent, count=None):
    """An index into `extent` elements, and the extent of its loop, which `count` may fix."""
    if extent is None:
        return name, None
    step, shift = random.choice([2, 3, 8]), random.randrange(extent)
    fitting = [
        (name, extent),
        (f"({name} + {shift}) mod {extent}", extent),
        (f"({shift} - {name}) mod {extent}", extent),
        (f"({name} * {step} + {shift}) mod {extent}", random.choice([extent, 5, 32])),
        (f"{name} * {step} + {shift}", -(-(extent - shift) // step)),
        (f"{extent - 1} - {name} * {step}", -(-extent // step)),
        (f"{name} floordiv {step}", min(extent * step, 256)),
        (f"{name} - {name} mod {step}", extent),
    ]
    if extent % step == 0:
        fitting.append((f"{name} mod {step} * {extent // step} + {name} floordiv {step}", extent))
    if count:
        return random.choice(
            [f"({name} + {shift}) mod {extent}", *(t for t, n in fitting if n == count)]
        ), count
    return random.choice(fitting)


def draw_write(random, name, count):
    """An index that differs for each of `count` points, and the extent that it goes into."""
    if count is None or random.random() < 0.6:
        return name, count
    shift = random.randrange(4)
    return random.choice(
        [
            (f"({name} + {shift}) mod {count}", count),
            (f"({shift} - {name}) mod {count + 1}", count + 1),
            (f"{name} * 2 + {shift}", 2 * count + shift),
            (f"{count + shift} - {name}", count + shift + 1),
        ]
    )
