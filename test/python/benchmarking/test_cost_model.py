"""How well the cost model picks among timed schedules, and the script that fits it."""

import sys
from pathlib import Path

import numpy as np
import pytest

import qgemm

sys.path.append(str(Path(__file__).parents[3] / "benchmarks"))
from cost_model import fit, timings
from cost_model.model import Model


def read_shapes(seed, card="H100"):
    if not (qgemm.library_path().parents[1] / "bin/qgemm-estimate").exists():
        pytest.skip("a release has no qgemm-estimate")
    shapes = timings.read_shapes(timings.find_file(card))
    return [shape for shape in shapes if shape["seed"] == seed]


@pytest.mark.parametrize("card", ["H100", "H200"])
def test_picks_on_held_out_shapes_are_near_the_best(card):
    with Model(card, read_shapes(timings.HELD_OUT_SEED, card)) as model:
        regrets = model.find_regrets({})
        # Were a further block free, it would pick far worse.
        careless = model.find_regrets({"streamSharer": 1, "streamBytes": 1e6, "splitBytes": 1e6})
    assert len(regrets) >= 25
    assert np.exp(np.log(regrets).mean()) <= 1.03 < np.exp(np.log(careless).mean())
    assert regrets.max() <= 1.25


@pytest.mark.parametrize(
    ("seed", "limit"), [(timings.FITTED_SEED, 1.03), (timings.HELD_OUT_SEED, 1.05)]
)
def test_picks_for_groups_are_near_the_best(seed, limit):
    with Model("H200", read_shapes(seed, "Groups"), groups=True) as model:
        regrets = model.find_regrets({})
    assert len(regrets) >= 25 and np.exp(np.log(regrets).mean()) <= limit


def test_the_fit_finds_a_constant_again():
    pytest.importorskip("scipy")
    with Model("H100", read_shapes(timings.FITTED_SEED)) as model:
        found = fit.fit(model, {"memory": 3 * model.costs["memory"]}, steps=20)
    assert found["memory"] == pytest.approx(model.costs["memory"], rel=0.05)


def test_more_bandwidth_shortens_only_what_waits_for_memory():
    def estimate(card, rows):
        shapes = read_shapes(timings.FITTED_SEED)
        shape = next(each for each in shapes if (each["product"], each["m"]) == ("fp8xfp8", rows))
        # With the same constants, two cards differ only in their bandwidth.
        with Model(card, [shape]) as model, Model("H100", [shape]) as usual:
            return model.estimate(usual.costs).min()

    assert estimate("NVIDIA H200", 2) < 0.85 * estimate("NVIDIA H100 80GB HBM3", 2)
    assert estimate("NVIDIA H200", 7272) == pytest.approx(estimate("H100", 7272), rel=0.01)
