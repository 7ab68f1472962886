"""Decides whether launches of their own sort the picks, or the products' blocks do."""

import functools
import json
from dataclasses import replace

from qgemm.ops.moe.layer import Layer
from qgemm.runtime.function import REMEMBERED_FUNCTIONS, gpu_chip
from qgemm.runtime.library import Text
from qgemm.runtime.program import Program
from qgemm.runtime.sources import read_tuning

# Blocks sort only on this chip, which is also the one for a machine without a GPU.
_SORTING_CHIP = "sm_90a"
# Each block repeats the sort, so more picks are better sorted once.
_MOST_PICKS = 4096
# The picks of an average expert, up to which each range of tokens has kernels of its own. Up to
# the first, a tile of 8 rows holds nearly every group.
_MEAN_ROWS = 4, 8, 32, 128
# One token's picks name different experts, and need no sort. A prologue can route up to 16
# tokens and encode them, or 4 wide ones, and a closing can add their picks.
_FEW_TOKENS = 1, 4, 16
# Each tile of gate and up gathers its rows again. On an H200 that slows 8-bit products by a tenth,
# which with more columns costs more than a sorted copy.
_MOST_GATHERING_COLUMNS = 1536


def list_range_ends(experts: int, picks: int) -> tuple[int, ...]:
    """The kernels for few tokens also suit the thinnest groups."""
    thinnest, *ends = (min(rows * experts, _MOST_PICKS) // picks for rows in _MEAN_ROWS)
    ends += [thinnest] if thinnest >= 2 * _FEW_TOKENS[-1] else []
    last = max(_MOST_PICKS // picks, 1)
    return tuple(sorted({end for end in (*_FEW_TOKENS, *ends, last) if 0 < end <= last}))


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def _list_schedules(
    layer: Layer, chip: str | None, tuning: tuple[bytes, bytes]
) -> list[tuple[int, int | None, str]]:
    program = Program(layer.write().encode(), "moe", chip, tuning)
    spans = (
        (each["range"] or {"least": 0, "most": None}, each["schedule"])
        for each in json.loads(program.text(Text.SCHEDULES))["matmuls"]
    )
    return [(span["least"], span["most"], schedule) for span, schedule in spans]


def _is_tuned(layer: Layer, tokens: int, chip: str | None, tuning: tuple[bytes, bytes]) -> bool:
    def find(file: tuple[bytes, bytes]) -> list[str]:
        every = _list_schedules(layer, chip, file)
        return [each for least, most, each in every if least <= tokens <= (most or tokens)]

    return bool(tuning[1]) and find(tuning) != find((b"", b""))


def choose_sort(layer: Layer, tokens: int, chip: str | None) -> Layer:
    """For a layer that needs no sort. A program that the user has tuned keeps running."""
    general = replace(layer, sorts=tokens != 1)
    if (chip or gpu_chip() or _SORTING_CHIP) != _SORTING_CHIP:
        return general
    ends = list_range_ends(layer.gate_up.shape[0], layer.picks)
    if tokens <= ends[-1]:
        faster = replace(layer, sorts=False, range_ends=ends)
    else:
        is_narrow = layer.gate_up.shape[1] <= _MOST_GATHERING_COLUMNS
        gains = is_narrow or isinstance(layer.inputs.format, str)
        gathers = gains and not layer.has_empty_slots
        faster = replace(general, has_many_picks=True, gathers=gathers)
    tuning = read_tuning(None)
    if _is_tuned(general, tokens, chip, tuning) and not _is_tuned(faster, tokens, chip, tuning):
        return general
    return faster
