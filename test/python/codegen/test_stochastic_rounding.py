"""`qgemm.stochastic_round` against a search among all numbers of each type."""

import numpy as np
import pytest

import qgemm
from support.element_types import FLOATS
from support.scalar_programs import FP6, assert_equal, bits, every, run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ELEMENTS = ["f16", "bf16", "f8E4M3FN", "f8E5M2", *FP6, "f4E2M1FN"]
IN_HARDWARE = {"f4E2M1FN": "e2m1x4", "f8E4M3FN": "e4m3x4", "f8E5M2": "e5m2x4"}
# The evaluator, kernels without and with instructions for narrow types, and a GPU's own.
TARGETS = [
    pytest.param(("eval", None), id="eval"),
    pytest.param(("sim", "sm_70"), id="sim-sm_70"),
    pytest.param(("sim", "sm_100a"), id="sim-sm_100a"),
    pytest.param(("gpu", None), id="gpu", marks=pytest.mark.gpu),
]


def list_magnitudes(element):
    values = every(element).astype(np.float64)
    return np.unique(np.abs(values[np.isfinite(values)]))


def find_neighbours(x, element):
    """The numbers below and above each magnitude, and how far it is on the way."""
    grid = list_magnitudes(element)
    magnitude = np.minimum(np.abs(x.astype(np.float64)), grid[-1])
    below = np.minimum(np.searchsorted(grid, magnitude, "right") - 1, len(grid) - 2)
    lower, upper = grid[below], grid[below + 1]
    return lower, upper, (magnitude - lower) / (upper - lower)


def round_with(target, element, x, random, options=""):
    text = f"%r = qgemm.stochastic_round %x, %y {options} : f32, i16 -> {element}"
    [found] = run(target, [("f32", x), ("i16", random.view(np.int16))], [(element, text)])
    return bits(found).view(FLOATS[element]).astype(np.float32)


def draw_sources(element):
    """Every number, its neighbours in f32, and points in every gap."""
    grid = list_magnitudes(element)
    count = max(4096 // len(grid), 1)
    fractions = np.random.default_rng(0).random((count, len(grid) - 1))
    exact = np.float32(grid)
    x = np.concatenate(
        [
            np.float32(grid[:-1] + fractions * np.diff(grid)).ravel(),
            exact,
            np.nextafter(exact, np.float32(0)),
            np.nextafter(exact, np.float32(np.inf)),
            np.float32([2 * grid[-1], np.finfo(np.float32).max, np.inf]),
        ]
    )
    return np.where(np.arange(len(x)) % 3 == 0, -x, x)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("element", ELEMENTS)
def test_every_gap_on_both_sides_of_its_threshold(target, element):
    x = draw_sources(element)
    lower, upper, fraction = find_neighbours(x, element)
    least = 65536 - np.floor(fraction * 65536)
    random = np.clip([least - 1, least], 0, 65535)
    expected = np.float32(np.copysign(np.where(random >= least, upper, lower), x)).ravel()
    x = np.tile(x, 2)
    found = round_with(target, element, x, np.uint16(random).ravel())
    assert_equal(bits(found), bits(expected), x, element)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("element", ELEMENTS)
def test_nan(target, element):
    x = np.uint32([0x7FC00000, 0xFFFFFFFF, 0x7F800001, 0x7FFFFFFF]).view(np.float32)
    found = round_with(target, element, x, np.uint16([0, 65535, 0, 65535]))
    has_nan = np.isnan(every(element).astype(np.float32)).any()
    np.testing.assert_array_equal(found, np.nan if has_nan else list_magnitudes(element)[-1])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("element", IN_HARDWARE)
def test_an_approximate_result_is_a_neighbour_and_right_on_average(target, element):
    points, draws = np.float32([0.1, -0.7, 1, 1.3, -2.9, 5.5, 1e9]), 8192
    x = np.tile(points, draws)
    random = np.random.default_rng(0).integers(0, 65536, len(x), np.uint16)
    found = round_with(target, element, x, random, "approximate").reshape(draws, -1)
    lower, upper, fraction = find_neighbours(points, element)
    is_up = found == np.copysign(upper, points)
    assert (is_up | (found == np.copysign(lower, points))).all()
    # Four standard deviations, and the step of eight random bits.
    np.testing.assert_allclose(is_up.mean(0), fraction, atol=2 / np.sqrt(draws) + 2**-8)


def write_program(element, options=""):
    x, random, y = (f"tensor<?x256x{each}>" for each in ("f32", "i16", element))
    return f"""func.func @f(%x: {x}, %random: {random}) -> {y} {{
      %y = qgemm.stochastic_round %x, %random {options} : {x}, {random} -> {y}
      return %y : {y}
    }}"""


@pytest.mark.parametrize("chip", ["sm_100f", "sm_100a", "sm_103a"])
def test_a_chip_takes_its_own_instruction_where_that_is_allowed(chip, tool, tmp_path):
    def find_instructions(element, options=""):
        ptx = qgemm.compile(write_program(element, options), chip, "eval").ptx
        (tmp_path / "f.ptx").write_text(ptx)
        tool("ptxas", f"-arch={chip}", tmp_path / "f.ptx", "-o", tmp_path / "f.cubin")
        return {word for word in ptx.split() if word.startswith("cvt.rs")}

    def expect(name):
        return {f"cvt.rs.satfinite.{name}.f32"} if chip.endswith("a") else set()

    assert find_instructions("bf16") == expect("bf16x2")
    assert not find_instructions("f4E2M1FN")
    for element, name in IN_HARDWARE.items():
        assert find_instructions(element, "approximate") == expect(name)
