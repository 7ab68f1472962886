"""Fits a card's table of constants to its timings. Needs a built checkout and SciPy, but no GPU.

Run it in benchmarks/ as `python -m cost_model.fit H200 --write`, and build again.
"""

import argparse
import importlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cost_model import timings
from cost_model.model import Floats, Model

TABLES = Path(__file__).parents[2] / "lib" / "Scheduling" / "Costs"
HEADING = "// Written by benchmarks/cost_model/fit.py. Costs.h explains the constants.\n"
# Only fixes the unit of the constants.
CYCLES_PER_MICROSECOND = 1755
# Estimates that differ by this share are about as likely to be picked.
TEMPERATURE = 0.01
# Of a shape's common error, of its expected regret, and of a constant's change, each against the
# error of one fast schedule within its shape.
LEVEL_WEIGHT, REGRET_WEIGHT, CHANGE_WEIGHT = 1.0, 4.0, 0.03
# Of a loss against a shape's first schedule, which is the default that users had.
SETBACK_WEIGHT = 20.0


def list_errors(model: Model, costs: Mapping[str, float]) -> Floats:
    """What matters is the order of a shape's fastest schedules, so those count most."""

    def average(values: Floats, weights: Floats) -> Floats:
        sums: Floats = np.add.reduceat(values * weights, model.starts)
        return sums / np.add.reduceat(weights, model.starts)

    estimates = np.log(model.estimate(costs))
    errors = estimates - np.log(CYCLES_PER_MICROSECOND * model.times)
    weights = model.losses**-3
    levels = average(errors, weights)
    spread = errors - levels[model.owners]
    # A slow schedule may be taken for slower still, but not for a fast one.
    spread *= np.where(spread > 0, weights, 1 / model.losses)
    behind = estimates - np.minimum.reduceat(estimates, model.starts)[model.owners]
    regrets = average(np.log(model.losses), np.exp(-behind / TEMPERATURE))
    setbacks = np.maximum(regrets - np.log(model.losses[model.starts]), 0)
    return np.concatenate(
        [spread, LEVEL_WEIGHT * levels, REGRET_WEIGHT * regrets, SETBACK_WEIGHT * setbacks]
    )


def fit(model: Model, start: Mapping[str, float], steps: int) -> dict[str, float]:
    """Varies the logarithms, so that every constant stays positive."""

    def apply(changes: Floats) -> dict[str, float]:
        return {n: start[n] * float(np.exp(c)) for n, c in zip(start, changes, strict=True)}

    def rate(changes: Floats) -> Floats:
        return np.concatenate([list_errors(model, apply(changes)), CHANGE_WEIGHT * changes])

    solve = importlib.import_module("scipy.optimize").least_squares
    # The steps of the differences are relative, so the variables start at 1.
    found = solve(
        lambda x: rate(x - 1),
        np.ones(len(start)),
        bounds=(-3, 5),
        loss="soft_l1",
        f_scale=0.1,
        diff_step=1e-3,
        max_nfev=steps,
    )
    return {name: float(f"{value:.3g}") for name, value in apply(found.x - 1).items()}


def describe(model: Model, costs: Mapping[str, float]) -> str:
    regrets = model.find_regrets(costs)
    mean = np.exp(np.log(regrets).mean())
    return f"{mean:.3f} in the geometric mean and {regrets.max():.3f} at worst"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("card", help="such as H200")
    parser.add_argument("--groups", action="store_true", help="fit the table of short groups")
    parser.add_argument("--timings", type=Path, help="instead of the card's committed ones")
    parser.add_argument("--steps", type=int, default=40, help="of the optimizer")
    parser.add_argument("--write", action="store_true", help="the card's table")
    options = parser.parse_args()
    name = "Groups" if options.groups else options.card
    try:
        shapes = timings.read_shapes(options.timings or timings.find_file(name))
    except OSError as error:
        parser.error(f"cannot read {error.filename}: {error.strerror}")
    fitted, held_out = (
        [shape for shape in shapes if shape["seed"] == seed]
        for seed in (timings.FITTED_SEED, timings.HELD_OUT_SEED)
    )
    with (
        Model(options.card, fitted, options.groups) as model,
        Model(options.card, held_out, options.groups) as unseen,
    ):
        costs = fit(model, model.costs, options.steps)
        print("The pick's time over the best:")
        for kind, each in ("fitted", model), ("held-out", unseen):
            print(f"- {len(each.starts)} {kind} shapes, before: {describe(each, {})}")
            print(f"- {len(each.starts)} {kind} shapes, after: {describe(each, costs)}")
    table = HEADING + "".join(f"COST({cost}, {value:g})\n" for cost, value in costs.items())
    if options.write:
        (TABLES / f"{name}.def").write_text(table)
    else:
        print(table, end="")


if __name__ == "__main__":
    main()
