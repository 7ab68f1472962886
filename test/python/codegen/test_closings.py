"""What runs before and after the tiles of a product with indices, in its launch. Sums are exact."""

import numpy as np
import pytest

import qgemm
from qgemm.formats.format import get_format
from qgemm.ir import F32, TYPES, Builder, Groups, loops
from qgemm.ir.types import I32, ROWS
from qgemm.ops.moe.experts import Activations, Projection
from qgemm.runtime.pytorch import from_numpy
from support.moe_reference import BF16, make_experts, make_rows, route
from support.plans import list_launches_for

EXPERTS, K = 6, 256


def write(weight, picks, most, schedule="", shift=0, returns_terms=False, **attributes):
    """Each row's weighted sum over its picks, which count from 1. It takes the columns from
    `shift` on, and then those before."""
    builder = Builder()
    x = builder.argument(TYPES["bfloat16"], (ROWS, K))
    x = Activations(get_format("fp8_1x128_e8m0")).round_trip(builder, x, {})
    given, factors = (builder.argument(each, (ROWS, picks)) for each in (I32, F32))
    indices = builder.generic(given.shape, [(given, loops(2))], lambda pick: pick - 1)
    projection = Projection(weight.spec, schedule=schedule and f"#qgemm.schedule<{schedule}>")
    (z,) = projection.multiply(builder, "w", x, Groups(indices, "indices"))
    z = builder.to_type(z, TYPES["bfloat16"])
    (m, n), wide, columns = loops(2), builder.to_type(z, F32), weight.shape[1]
    reads = [(wide, (m, s, (n + shift) % columns if shift else n)) for s in range(picks)]
    reads += [(factors, (m, s)) for s in range(picks)]

    def add_up(*values):
        terms = [term * factor for term, factor in zip(values[:picks], values[picks:], strict=True)]
        return sum(terms[1:], start=terms[0])

    results = [builder.generic((ROWS, columns), reads, add_up), *[z] * returns_terms]
    attributes = {"prologue_rows": 16, "closing_rows": 16, **attributes}
    return builder.finish("f", results, range=f"array<i64: 0, 0, {most}>", **attributes)


def make_arguments(weight, tokens, picks):
    factors = np.random.default_rng(0).choice([0.5, 1, -2], (tokens, picks))
    arrays = map(np.reshape, weight.parts.values(), Projection(weight.spec).argument_shapes())
    return [make_rows(tokens, K), route(tokens, picks, EXPERTS) + 1, np.float32(factors), *arrays]


def check(function, weight, tokens, picks, shift=0):
    """Returns the number of launches."""
    x, given, factors, *_ = arguments = make_arguments(weight.stored, tokens, picks)
    terms = np.einsum("mk,msnk->msn", np.float64(x), weight.values[given - 1]).astype(BF16)
    expected = np.einsum("msn,ms->mn", np.float64(terms), factors)
    found = function(*arguments)
    np.testing.assert_array_equal(
        found[0] if isinstance(found, tuple) else found, np.roll(expected, -shift, 1)
    )
    return len(list_launches_for(function, arguments))


@pytest.mark.parametrize(
    ("picks", "most", "columns", "schedule"),
    [
        (3, 1, 72, ""),
        (1, 1, 40, "columns = 16, warps = 2, teams = 2, depth = 128"),
        (5, 7, 96, "rows = 8, columns = 32, warps = 4, teams = 2, depth = 128"),
        (3, 16, 120, "rows = 8, columns = 96, warps = 3, teams = 1"),
        (2, 16, 64, "rows = 16, columns = 64, parts = 2, warps = 2, stages = 1"),
    ],
)
def test_one_launch_does_it_all(hopper, picks, most, columns, schedule):
    weight = make_experts("mxfp4", (EXPERTS, columns, K))
    function = qgemm.compile(write(weight.stored, picks, most, schedule), "sm_90a", hopper)
    # A cluster holds up to eight picks in shared memory.
    roles = {each["role"] for each in function.plan["functions"][0]["buffers"]}
    assert ("workspace" in roles) == (picks * most > 8)
    for tokens in {0, 1, most}:
        assert check(function, weight, tokens, picks) == 1


@pytest.mark.parametrize(
    ("chip", "options"),
    [
        ("sm_90a", {"shift": 8}),
        ("sm_90a", {"returns_terms": True}),
        ("sm_90a", {"closing_rows": 2}),
        ("sm_90a", {"schedule": "split = 2"}),
        ("sm_80", {}),
    ],
)
def test_the_sum_keeps_its_launch_where_it_must(chip, options):
    weight = make_experts("mxfp4", (EXPERTS, 32, K))
    function = qgemm.compile(write(weight.stored, 2, 3, **options), chip, "sim")
    assert check(function, weight, 3, 2, options.get("shift", 0)) == 2


@pytest.mark.parametrize("most", [1, 4, 9])
def test_a_bad_index_that_the_launch_computes_is_an_error(hopper, most):
    weight = make_experts("mxfp4", (EXPERTS, 32, K))
    function = qgemm.compile(write(weight.stored, 2, most), "sm_90a", hopper)
    arguments = make_arguments(weight.stored, most, 2)
    arguments[1][-1, 1] = 0
    with pytest.raises(qgemm.Error, match="each name a group"):
        function(*arguments)
    check(function, weight, most, 2)


@pytest.mark.gpu
@pytest.mark.parametrize("junk", [0, -1, 2**62, 2**63 - 3, 2**63 - 2**40])
def test_the_counters_need_no_clearing(junk):
    torch = pytest.importorskip("torch")
    if qgemm.gpu_chip() != "sm_90a":
        pytest.skip("needs an sm_90a")
    weight = make_experts("mxfp4", (EXPERTS, 256, K))
    function = qgemm.compile(write(weight.stored, 4, 16))
    arguments = make_arguments(weight.stored, 16, 4)
    assert check(function, weight, 16, 4) == 1
    expected, given = function(*arguments), [from_numpy(each).cuda() for each in arguments]
    for _ in range(20):
        # The allocator hands this memory out again as workspace.
        filled = [torch.full((1 << 16,), junk, device="cuda") for _ in range(8)]
        del filled
        np.testing.assert_array_equal(function(*given).cpu().numpy(), expected)
