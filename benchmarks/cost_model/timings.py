"""The files of timings: a line of JSON for each shape, with its program and its schedules."""

import gzip
import json
from pathlib import Path
from typing import Any

Record = dict[str, Any]

KIND = "timings"
# No benchmark reports on these.
FITTED_SEED, HELD_OUT_SEED = 1000, 1001
FOLDER = Path(__file__).parent


def read_fields(schedule: str) -> dict[str, str]:
    fields = schedule[schedule.index("<") + 1 : -1].split(", ")
    return {name: value for name, _, value in (field.partition(" = ") for field in fields)}


def find_file(card: str) -> Path:
    return FOLDER / f"{card}.jsonl.gz"


def read_shapes(path: Path) -> list[Record]:
    """Those with something to compare, and only their schedules that gave right results."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        shapes = [each for each in map(json.loads, file) if each["kind"] == KIND]
    for shape in shapes:
        shape["schedules"] = [each for each in shape["schedules"] if not each.get("problem")]
    return [shape for shape in shapes if len(shape["schedules"]) > 1]
