"""The benchmark's references, checks and tables, on the CPU with a made-up clock."""

import pytest

from benchmarking import benchmark_runs as runs

import linear
import qgemm
from harness.report import CheckError
from workloads import linear as products

SMALL = "--shapes 128,256 --rows 3 --rest 0 --without DeepGEMM Marlin Humming"


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    runs.leave_out_the_gpu(monkeypatch)


def list_works():
    for table in linear.TABLES.values():
        options = dict(activations=table.activations, round_weights=table.round_weights)
        for format in table.formats:
            for repacked in [False] if format in products.PRODUCTS else [False, True]:
                yield products.Work(format, 3, 128, 256, repacked, dynamic=True, **options)


def test_every_product_passes_its_check_and_a_wrong_result_does_not():
    for work in dict.fromkeys(list_works()):
        arguments = products.make_sets(work)[0]
        found = qgemm.compile(products.write_program(work), backend="eval")(*arguments)
        products.check(work, arguments, found)
        found[1, 2] += 1 + abs(found[1, 2]) + found.float().std().to(found.dtype)
        with pytest.raises(CheckError, match=r"1 of 384 results are wrong; at \(1, 2\)"):
            products.check(work, arguments, found)


def test_tables_have_their_rivals_targets_and_aims(capsys):
    report = runs.run(linear.BENCHMARK, f"--tables prefill int8 fp8 fp8_prefill {SMALL}")
    assert runs.list_problems(report) == []
    lines = capsys.readouterr().out.splitlines()
    times = "3, 128, 256 | 1.0 | 1.0 | 1.000"
    assert f"| nvfp4 | {times} | 1.0 | 1.000 | 1.10 x cuBLAS in bf16, met |" in lines
    assert f"| int8xint8 | {times} | 0.71 x _int_mm, missed |" in lines
    aim = "1.00 x DeepGEMM, not measured"
    assert f"| fp8xfp8 | {times} | 0.75 x cuBLASLt, missed | {aim} |" in lines
    assert f"| fp8xfp8 | {times} | {aim} |" in lines


@pytest.mark.parametrize(
    ("m", "n", "has_aim"),
    [(1, 21504, True), (16, 21504, True), (17, 21504, False), (1, 4096, False)],
)
def test_the_aim_of_decoding_is_for_large_weights_and_few_rows(m, n, has_aim):
    work = products.Work("int4_1x128_bf16", m, n, 5376)
    goals = linear.make_line(linear.TABLES["int4"], work, ["plain"]).goals
    assert list(map(str, goals)) == ["1.20 x bare read", *["1.10 x bare read"] * has_aim]
