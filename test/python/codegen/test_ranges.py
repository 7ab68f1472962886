"""The ranges of a dynamic M that get kernels of their own."""

import itertools

import pytest

import qgemm
from codegen.test_weight_schedules import INT4
from support.gemm_programs import BF16, Gemm

PRODUCTS = {
    "fp8": Gemm(4096, 7168, dispatches=True),
    "int4": Gemm(4096, 7168, BF16, INT4, dispatches=True),
}


def list_ranges(name, attributes=""):
    text = PRODUCTS[name].text().replace(" {\n", f" attributes {{{attributes}}} {{\n", 1)
    function = qgemm.compile(text, "sm_90a", "eval")
    ranges = [(each["range"]["least"], each["range"]["most"]) for each in function.schedules]
    launched = [each["when"] for each in function.plan["functions"][0]["launches"]]
    assert sorted((when["least"], when.get("most")) for when in launched) == ranges
    return ranges


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize(
    ("attributes", "least", "most"),
    [("", 5, 8), ("qgemm.dispatch = 2", 2, 2), ("qgemm.dispatch = 10", 5, 10)],
)
def test_so_many_ranges_hold_every_m_once(name, attributes, least, most):
    ranges = list_ranges(name, attributes)
    assert least <= len(ranges) <= most
    assert (ranges[0][0], ranges[-1][1]) == (0, None)
    assert all(below[1] + 1 == above[0] for below, above in itertools.pairwise(ranges))


@pytest.mark.parametrize("value", ["0", "-1", "true", "2.0"])
def test_a_number_that_counts_nothing_is_an_error(value):
    with pytest.raises(qgemm.Error, match="a positive number of ranges"):
        list_ranges("fp8", f"qgemm.dispatch = {value}")


@pytest.mark.parametrize(("m", "streams"), [(1, True), (16, True), (4096, False)])
def test_only_few_rows_let_their_weights_leave_the_cache_first(m, streams):
    ptx = qgemm.compile(Gemm(4096, 7168, BF16, INT4, static_m=m).text(), "sm_90a", "eval").ptx
    assert ("L2::cache_hint" in ptx) == streams


def test_a_layer_of_experts_keeps_its_kernels_for_few_tokens(examples):
    first = qgemm.compile(examples / "moe/deepseek_v3.mlir", "sm_90a", "eval").schedules[0]
    assert first["range"]["least"] == 0
    assert "atom = mma_sync, rows = 8," in first["schedule"]
