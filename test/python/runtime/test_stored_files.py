"""Files that the first release wrote keep their meaning."""

import json
import re
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import qgemm
from runtime.test_embedding import read_sections
from runtime.test_runtime import Runtime

V1 = Path(__file__).parents[2] / "fixtures/v1"
CHIP = "sm_90a"
FP8 = ml_dtypes.float8_e4m3fn


def fields(schedule):
    return dict(re.findall(r"(\w+) = (\w+)", schedule)).items()


def draw(shape, dtype, values=range(-4, 5)):
    return np.random.default_rng(shape).choice(values, shape).astype(dtype)


def scale(codes, scales):
    return np.float64(codes) * np.repeat(np.float64(scales), 128, axis=1)


def make_int4_case(m, n):
    x, codes = draw((m, 512), np.float16), draw((n, 512), np.int8)
    scales = draw((n, 4), np.float16, [0.5, 1, 2])
    packed = codes[:, ::2] & 15 | codes[:, 1::2] << 4
    return [x, packed, scales], np.float64(x) @ scale(codes, scales).T


def make_fp8_case(m, n):
    x, w = ([draw((rows, 256), FP8), draw((rows, 2), np.float32, [1, 2])] for rows in (m, n))
    return x + w, scale(*x) @ scale(*w).T


SCHEDULED = {
    "fp8": (
        make_fp8_case,
        "atom = wgmma, rows = 128, columns = 64, stages = 3, cluster = 2, band = 2, horizon = 1",
    ),
    "int4": (
        make_int4_case,
        "atom = mma_sync, rows = 16, columns = 32, depth = 128, split = 2, teams = 2",
    ),
}


@pytest.mark.parametrize("name", SCHEDULED)
def test_bytecode_keeps_its_schedule_and_its_sums(name):
    make_case, schedule = SCHEDULED[name]
    function = qgemm.compile(V1 / "scheduled.mlirbc", CHIP, "sim", function=name)
    (matmul,) = function.schedules
    assert fields(schedule) <= fields(matmul["schedule"])
    arguments, expected = make_case(19, 64)
    np.testing.assert_array_equal(function(*arguments), expected)


def test_every_tuned_schedule_applies():
    def find_schedules(tuning):
        function = qgemm.compile(V1 / "tuned.mlir", CHIP, "eval", tuning=tuning)
        return [(each["function"], each["range"], each["schedule"]) for each in function.schedules]

    tuned, default = find_schedules(V1 / "tuning.jsonl"), find_schedules("")
    entries = [json.loads(line) for line in (V1 / "tuning.jsonl").read_text().splitlines()]
    assert len(entries) == 5

    def applies(entry, schedules):
        name, rows = entry["notes"]["for"].partition(",")[0], entry["notes"]["sizes"]
        (schedule,) = (
            schedule
            for function, span, schedule in schedules
            if function == name
            and (not span or span["least"] <= rows[0] <= (span["most"] or rows[0]))
        )
        return fields(entry["schedules"][0]) <= fields(schedule)

    assert [applies(entry, tuned) for entry in entries] == [True] * 5
    assert not all(applies(entry, default) for entry in entries)


@pytest.mark.parametrize(("rows", "grid"), [(3, [4, 1, 1]), (300, [10, 1, 1])])
def test_the_plan_launches_the_kernel_of_each_range(build_dir, tmp_path, mock_gpu, rows, grid):
    _, ptx, _ = read_sections((V1 / "linear.qgemm").read_bytes())
    runtime = Runtime(shutil.copy(build_dir / "lib/libqgemm_runtime.so", tmp_path))
    runtime.load((V1 / "linear.plan.json").read_bytes(), ptx)
    types = [("i8", (rows, 256)), ("f32", (rows, 1)), ("i8", (128, 256)), ("f32", (128, 1))]
    addresses = [n << 44 for n in range(1, 6)]
    runtime.launch([*types, ("f32", (rows, 128))], addresses, workspace=0, size=0)
    (launch,) = mock_gpu.calls("cuLaunchKernelEx")
    assert launch["grid"] == grid
    assert {*addresses, rows} <= set(launch["parameters"])


def test_the_artifact_loads_and_launches(tool, mock_gpu):
    tool("qgemm-test-aot", V1 / "linear.qgemm")
    (launch,) = mock_gpu.calls("cuLaunchKernelEx")
    assert launch["kernel"].startswith("qgemm_linear")
    assert 100 in launch["parameters"]


@pytest.mark.gpu
def test_the_artifact_gives_the_right_sums(tool):
    if qgemm.gpu_chip() != CHIP:
        pytest.skip(f"not an {CHIP}")
    report = tool("qgemm-test-aot", V1 / "linear.qgemm", "--check").stdout
    assert "\n0 of 12800 results are wrong" in report


@pytest.mark.parametrize("name", ["int4", "nvfp4", "int8", "uint2", "int5", "q6_k"])
def test_repacked_weights_keep_their_values(name):
    with np.load(V1 / "repacked.npz") as stored:
        spec = qgemm.TensorSpec.from_json(str(stored[f"{name}.spec"]))
        parts = {key: stored[f"{name}.{key}"].view(part.dtype) for key, part in spec.parts.items()}
        values = stored[f"{name}.values"]
    assert spec.order == "pairs_v1"
    weights = qgemm.QuantizedTensor.from_parts(spec, parts)
    np.testing.assert_array_equal(qgemm.dequantize(weights, backend="eval"), values)
    # The weights were normal numbers, rounded to at least two bits.
    original = np.random.default_rng(0).standard_normal((4, 256), np.float32)
    assert np.corrcoef(values.ravel(), original.ravel())[0, 1] > 0.85
