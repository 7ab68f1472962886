"""The ranges of a dynamic M that get kernels of their own."""

import itertools
import re
from dataclasses import replace

import pytest

import qgemm
from codegen.test_weight_schedules import INT4
from qgemm.ops.product import ALL_RANGES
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
    [("", 9, 128), ("qgemm.dispatch = 2", 2, 2), ("qgemm.dispatch = 10", 5, 10)],
)
def test_so_many_ranges_hold_every_m_once(name, attributes, least, most):
    ranges = list_ranges(name, attributes)
    assert least <= len(ranges) <= most
    assert (ranges[0][0], ranges[-1][1]) == (0, None)
    assert all(below[1] + 1 == above[0] for below, above in itertools.pairwise(ranges))


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_kernel_serves_several_ranges_and_python_has_no_more(name):
    ranges = list_ranges(name, "")
    assert ranges == list_ranges(name, f"qgemm.dispatch = {ALL_RANGES}")
    text = replace(PRODUCTS[name], dispatches=True).text()
    launches = qgemm.compile(text, "sm_90a", "eval").plan["functions"][0]["launches"]
    assert len({each["symbol"] for each in launches}) <= 24 < len(launches)


@pytest.mark.parametrize("value", ["0", "-1", "true", "2.0"])
def test_a_number_that_counts_nothing_is_an_error(value):
    with pytest.raises(qgemm.Error, match="a positive number of ranges"):
        list_ranges("fp8", f"qgemm.dispatch = {value}")


@pytest.mark.parametrize(("m", "streams"), [(1, True), (16, True), (4096, False)])
def test_only_few_rows_let_their_weights_leave_the_cache_first(m, streams):
    ptx = qgemm.compile(Gemm(4096, 7168, BF16, INT4, static_m=m).text(), "sm_90a", "eval").ptx
    assert ("L2::cache_hint" in ptx) == streams


def test_a_layer_of_experts_keeps_its_kernels_for_few_tokens(examples):
    schedules = qgemm.compile(examples / "moe/deepseek_v3.mlir", "sm_90a", "eval").schedules
    assert schedules[1]["range"]["least"] == 0
    assert ", rows = 8," in schedules[1]["schedule"]


def list_fields(text, **options):
    """The range and the fields of each schedule."""
    return [
        (each["range"], dict(re.findall(r"(\w+) = (\w+)", each["schedule"])))
        for each in qgemm.compile(text, "sm_90a", "eval", **options).schedules
    ]


def test_ranges_end_between_powers_of_two():
    ends = [most for _, most in list_ranges("int4", "qgemm.dispatch = 16")[:-1]]
    assert any(end.bit_count() > 1 for end in ends)


def test_a_listed_range_gets_the_kernel_for_all_of_its_rows():
    """Large tiles suit its end, but would leave most SMs idle on most of its rows."""
    gemm = Gemm(4096, 7168, dispatches=True)
    text = gemm.text().replace(" {\n", " attributes {qgemm.dispatch = array<i64: 1024>} {\n", 1)
    bounds, whole = list_fields(text)[0]
    ((_, at_end),) = list_fields(replace(gemm, static_m=1024).text())
    assert (bounds["least"], bounds["most"]) == (0, 1024)
    assert int(whole["rows"]) * int(whole["columns"]) < int(at_end["rows"]) * int(at_end["columns"])


def test_each_launch_of_a_chain_gets_its_own_atom_and_ranges():
    text = """func.func @f(%x: tensor<?x8192xf16>, %a: tensor<128x8192xf16>,
        %b: tensor<32768x128xf16>) -> tensor<?x32768xf16> {
      %h = qgemm.matmul %x, %a : tensor<?x8192xf16>, tensor<128x8192xf16> -> tensor<?x128xf16>
      %y = qgemm.matmul %h, %b : tensor<?x128xf16>, tensor<32768x128xf16> -> tensor<?x32768xf16>
      return %y : tensor<?x32768xf16>
    }"""
    fields = [each for _, each in list_fields(text)]
    narrow, wide = fields[0::2], fields[1::2]
    assert len(narrow) == len(wide) > 4
    assert int(narrow[0]["split"]) > 1
    assert all(each.get("split", "1") == "1" for each in wide)


def test_a_range_can_end_where_a_further_wave_begins():
    """Up to 4992 rows, tiles of 192 x 128 take two waves of 132 SMs."""
    schedules = qgemm.compile(Gemm(1280, 5120, dispatches=True).text(), "sm_90a", "eval").schedules
    assert 4992 in [each["range"]["most"] for each in schedules]
