"""Contractions as `linalg.contract` and as `np.einsum`, from one spelling."""

from random import Random

import ml_dtypes
import numpy as np

DTYPES = {
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "i8": np.int8,
}


def draw(shape, element="bf16", seed=0):
    """Small integers, so that no order of summation rounds."""
    return np.random.default_rng([seed, *shape]).integers(-2, 3, shape).astype(DTYPES[element])


class Contraction:
    """`spelling` is as for einsum. The loops in `dynamic` have no extent in the types."""

    def __init__(self, spelling, extents, dynamic="", element="bf16"):
        self.spelling, self.extents, self.dynamic = spelling, extents, dynamic
        self.element, self.sum = element, "i32" if element == "i8" else "f32"
        self.lhs, self.rhs, self.result = spelling.replace("->", ",").split(",")

    def _type(self, loops, element):
        extents = ["?" if loop in self.dynamic else self.extents[loop] for loop in loops]
        return f"tensor<{'x'.join(map(str, [*extents, element]))}>"

    def text(self, attributes=""):
        lhs, rhs = self._type(self.lhs, self.element), self._type(self.rhs, self.element)
        result, lines, sizes = self._type(self.result, self.sum), [], []
        for loop in (loop for loop in self.result if loop in self.dynamic):
            name, loops, type = ("a", self.lhs, lhs) if loop in self.lhs else ("b", self.rhs, rhs)
            lines.append(f"%dim_{loop} = arith.constant {loops.index(loop)} : index")
            lines.append(f"%size_{loop} = tensor.dim %{name}, %dim_{loop} : {type}")
            sizes.append(f"%size_{loop}")
        every = ", ".join(dict.fromkeys(self.result + self.lhs))
        maps = ", ".join(
            f"affine_map<({every}) -> ({', '.join(loops)})>"
            for loops in (self.lhs, self.rhs, self.result)
        )
        return f"""func.func @contract(%a: {lhs}, %b: {rhs}) -> {result}
            attributes {{{attributes}}} {{
          {" ".join(lines)}
          %zero = arith.constant {"0" if self.sum == "i32" else "0.0"} : {self.sum}
          %empty = tensor.empty({", ".join(sizes)}) : {result}
          %zeros = linalg.fill ins(%zero : {self.sum}) outs(%empty : {result}) -> {result}
          %c = linalg.contract indexing_maps = [{maps}]
              ins(%a, %b : {lhs}, {rhs}) outs(%zeros : {result}) -> {result}
          return %c : {result}
        }}"""

    def sample(self, **extents):
        """The arguments and the result, with some dynamic extents changed."""
        extents = self.extents | extents
        a, b = (
            draw([extents[loop] for loop in loops], self.element, seed)
            for seed, loops in enumerate((self.lhs, self.rhs))
        )
        return [a, b], np.einsum(self.spelling, np.float32(a), np.float32(b), optimize=True)


def draw_contraction(seed):
    """Loops in any order, with ragged extents of which any may be dynamic."""
    random = Random(seed)
    batch = random.choice(["", "b", "b", "bh"])
    lhs, rhs, result = (
        "".join(random.sample(batch + own, len(batch) + 2)) for own in ("mk", "nk", "mn")
    )
    extents = {loop: random.choice([8, 40, 72, 136, random.randint(1, 140)]) for loop in "mnk"}
    extents |= {loop: random.randint(1, 3) for loop in batch}
    dynamic = "".join(loop for loop in extents if random.random() < 0.4)
    element = random.choice(["bf16", "bf16", "f16", "i8"])
    return Contraction(f"{lhs},{rhs}->{result}", extents, dynamic, element)
