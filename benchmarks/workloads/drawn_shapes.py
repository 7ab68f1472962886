"""Draws shapes that no model or tile size has chosen."""

import math
import random
from typing import NamedTuple

MOST_WEIGHTS = 2 * 10**8


class Shape(NamedTuple):
    m: int
    n: int
    k: int


def draw_size(generator: random.Random, least: int, most: int, multiple: int = 1) -> int:
    """Each order of magnitude is as likely as another."""
    size = math.exp(generator.uniform(math.log(least), math.log(most)))
    return multiple * round(size / multiple)


def draw_shape(generator: random.Random, least_rows: int = 1, most_rows: int = 8192) -> Shape:
    m = draw_size(generator, least_rows, most_rows)
    while True:
        n, k = draw_size(generator, 1024, 28672, 256), draw_size(generator, 1024, 16384, 512)
        if n * k <= MOST_WEIGHTS:
            return Shape(m, n, k)
