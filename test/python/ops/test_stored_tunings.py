"""What the first release tuned for its generated programs applies to today's."""

import functools
import json
import re
from pathlib import Path

import numpy as np
import pytest

import qgemm
from qgemm.epilogue import silu
from qgemm.ops.moe.call import describe_layer

TUNING = Path(__file__).parents[2] / "fixtures/v1/generated.jsonl"
WHERE = {"backend": "eval", "chip": "sm_90a"}
X = np.ones((1, 256), np.float16)


def make_weight(name, *shape):
    return qgemm.quantize(np.ones(shape, np.float32), name, **WHERE)


def run_linear():
    w = make_weight("uint4_sym_1x128_f16", 64, 256).repack(**WHERE)
    qgemm.linear(X, w, np.ones(64, np.float32), **WHERE)


def run_fused():
    w = make_weight("fp8_128x128", 128, 256)
    fused = qgemm.Fused(lambda t, u, factor: silu(t) * u * factor, "nvfp4", **WHERE)
    fused(make_weight("fp8_1x128", 1, 256), [w, w], 2, global_scale=1)


def make_layer(tokens):
    routing = np.int32([[0, 1]] * tokens), np.ones((tokens, 2), np.float32)
    weights = make_weight("fp8_128x128", 2, 256, 256), make_weight("fp8_128x128", 2, 256, 128)
    options = {"inputs": "fp8_1x128", "down_bias": np.ones((2, 256), np.float32)}
    return (X.repeat(tokens, 0), *routing, *weights, qgemm.SwiGLU(7)), options


def run_moe():
    arguments, options = make_layer(1)
    qgemm.moe(*arguments, sort=True, **options, **WHERE)


def run_onnx():
    backend = pytest.importorskip("qgemm.onnx.backend")
    from frontends.onnx_models import model, node

    nodes = [node("DequantizeLinear", "q,s", "w"), node("MatMul", "x,w", "c"), node("Relu", "c")]
    constants = {"q": np.eye(256, 64, dtype=np.int8), "s": np.float16(2)}
    backend.prepare(model(nodes, {"x": X}, constants, shapes={"x": ["m", 256]}), **WHERE)


@pytest.mark.parametrize("run", [run_linear, run_fused, run_moe, run_onnx])
def test_the_schedules_apply(run, tmp_path, monkeypatch):
    def count_matches(tuning):
        function = qgemm.compile(program, tuning=tuning, **WHERE)
        found = [fields(each["schedule"]) for each in function.schedules if has_row_8(each)]
        return sum(any(fields(schedule) <= each for each in found) for schedule in schedules)

    def fields(schedule):
        return set(re.findall(r"\w+ = \w+", schedule))

    def has_row_8(matmul):
        span = matmul["range"]
        return not span or span["least"] <= 8 <= (span["most"] or 8)

    monkeypatch.setenv("QGEMM_RECORD", str(tmp_path))
    run()
    (program,) = tmp_path.iterdir()
    entries = map(json.loads, TUNING.read_text().splitlines())
    (schedules,) = (e["schedules"] for e in entries if e["notes"]["for"] == run.__name__)
    assert (count_matches(""), count_matches(TUNING)) == (0, len(schedules))


def test_a_layer_keeps_the_program_that_is_tuned(monkeypatch):
    arguments, options = make_layer(8)
    describe = functools.partial(describe_layer, *arguments, chip="sm_90a", **options)
    tuned, _ = describe(sort=True)
    assert describe()[0] != tuned
    monkeypatch.setenv("QGEMM_TUNING", str(TUNING))
    assert describe()[0] == tuned
