"""The check of schedules that have never run on a GPU. Proven atoms stand in for such ones."""

import ctypes
import functools
import math
import re
import sys
from ctypes import byref, c_void_p

import numpy as np
import pytest

import qgemm
from codegen.test_grouped import KINDS, E, K, N, write_product
from qgemm.formats.encoding import Dense
from qgemm.ops.moe.experts import Projection
from qgemm.runtime.library import library
from runtime.test_runtime import refusal, runtime  # noqa: F401
from support.gemm_programs import BF16, FP8_ROW, Gemm
from support.gemm_reference import assert_same_bits, exact_case

LINEAR = """
func.func @f(%x: tensor<?x{k}xbf16>, %w: tensor<{n}x{k}xbf16>) -> tensor<?x{n}xf32> {attributes} {{
  %y = qgemm.matmul %x, %w {own} : tensor<?x{k}xbf16>, tensor<{n}x{k}xbf16> -> tensor<?x{n}xf32>
  return %y : tensor<?x{n}xf32>
}}"""
# Both operands are packed, and the scales of the weights are in tiles.
FP4 = """
#fp4 = #qgemm.format<f4E2M1FN, block = [1, 32], scale = f8E8M0FNU>
#int4 = #qgemm.format<i4, unsigned, block = [1, 32], scale = f8E4M3FN, zero = i4, global = f32>
func.func @f(%a: tensor<40x64xi8>, %as: tensor<40x4xf8E8M0FNU>, %b: tensor<136x16xi32>,
    %bs: tensor<256x4xf8E4M3FN>, %bz: tensor<136x2xi8>, %g: tensor<f32>) -> tensor<40x136xf32> {
  %ac = qgemm.unpack %a : tensor<40x64xi8> -> tensor<40x128xf4E2M1FN>
  %x = qgemm.dequantize %ac, %as format(#fp4)
      : tensor<40x128xf4E2M1FN>, tensor<40x4xf8E8M0FNU> -> tensor<40x128xf32>
  %bc = qgemm.unpack %b order(#qgemm.order<pairs_v1_4bit>)
      : tensor<136x16xi32> -> tensor<136x128xi4>
  %s = qgemm.unpack %bs order(#qgemm.order<tiled_128x4>)
      : tensor<256x4xf8E4M3FN> -> tensor<136x4xf8E4M3FN>
  %z = qgemm.unpack %bz : tensor<136x2xi8> -> tensor<136x4xi4>
  %w = qgemm.dequantize %bc, %s zero(%z : tensor<136x4xi4>) global(%g) format(#int4)
      : tensor<136x128xi4>, tensor<136x4xf8E4M3FN> -> tensor<136x128xf32>
  %y = qgemm.matmul %x, %w {qgemm.schedule = #qgemm.schedule<atom = mma_sync>}
      : tensor<40x128xf32>, tensor<136x128xf32> -> tensor<40x136xf32>
  return %y : tensor<40x136xf32>
}"""
NAMED = "qgemm.schedule = #qgemm.schedule<atom = wgmma, rows = 64, columns = 32, stages = 3>"
WARNING = (
    r"on Mock GPU, a small case of #qgemm.schedule<atom = wgmma, [^>]*> {}\. "
    "That schedule had never run on a GPU, so the portable kernels run instead"
)
DIFFERS = WARNING.format(r"differs from the portable schedule in (\d+) of \1 elements")


def linear(n=64, k=128, attributes="qgemm.dispatch = array<i64: 8>", own=""):
    return LINEAR.format(n=n, k=k, attributes=f"attributes {{{attributes}}}", own=f"{{{own}}}")


@pytest.fixture(scope="module")
def lower(tool):
    @functools.cache
    def lower(text, atom="wgmma"):
        flag = f"--qgemm-lower-to-nvvm=chip=sm_90a internal-unproven={atom}"
        process = tool("qgemm-opt", flag, input=text)
        assert "warning" not in process.stderr
        return process.stdout

    return lower


def plan_of(lowered):
    return qgemm.compile(lowered, "sm_90a", "sim").plan


def paths(function):
    return [(each.get("when", {}).get("least"), each.get("path")) for each in function["launches"]]


def kernel(ptx, symbol):
    return ptx.split(f".entry {symbol}(")[1].split(".entry ")[0]


def test_only_a_range_with_the_atom_gets_a_portable_version(lower):
    function = qgemm.compile(lower(linear()), "sm_90a", "sim")
    (described,), (probe,) = function.plan["functions"], function.plan["probes"]
    assert paths(described) == [(9, "unproven"), (0, None), (9, "portable")]
    assert paths(probe) == [(None, "unproven"), (None, "portable")]
    for launch in described["launches"] + probe["launches"]:
        has_atom = "wgmma.mma_async" in kernel(function.ptx, launch["symbol"])
        assert has_atom or launch.get("path") != "unproven"
    schedules = [each["schedule"] for each in qgemm.compile(linear(), "sm_90a", "sim").schedules]
    assert probe["schedule"] == schedules[-1]


def test_other_functions_stay_as_they_are(lower):
    assert lower(linear(), "wgmma_swapped") == lower(linear(), "")
    assert "probes" not in plan_of(lower(linear(), ""))


def test_the_copies_give_no_remarks(tool):
    text = Gemm(64, 120, FP8_ROW, FP8_ROW).text().replace("array<i64>", "array<i64>, " + NAMED)
    flags = [f"--qgemm-lower-to-nvvm=chip=sm_90a internal-unproven={a}" for a in ("", "wgmma")]
    plain, guarded = (tool("qgemm-opt", flag, input=text) for flag in flags)
    assert "qgemm.plan.probe" in guarded.stdout
    assert guarded.stderr == plain.stderr != ""


@pytest.mark.parametrize("place", ["attributes", "own"])
def test_a_schedule_that_names_the_atom_is_checked(lower, place):
    plan = plan_of(lower(linear(**{"attributes": "", place: NAMED})))
    assert paths(plan["functions"][0]) == [(None, "unproven"), (None, "portable")]
    assert re.search("wgmma, rows = 64, columns = 32, .*stages = 3", plan["probes"][0]["schedule"])


def test_a_probe_is_small_and_serves_all_that_are_alike(lower):
    large = linear(1 << 17, 1 << 15, NAMED)
    (probe,) = plan_of(lower(large + large.replace("@f", "@g")))["probes"]
    assert sum(math.prod(buffer["shape"]) for buffer in probe["buffers"]) < 1 << 20
    # Persistent blocks take several tiles, and the last rows fill none.
    rows, columns = probe["buffers"][-1]["shape"]
    assert rows > 128 and rows % 64 and columns > 32


# Only a constant zero point lets these codes be multiplied as INT8, and a probe's is an argument.
CENTRED = """
#x = #qgemm.format<i8, block = [1, 32], scale = f32>
#w = #qgemm.format<i8, unsigned, block = [1, 32], scale = f32, zero = i8>
func.func @f(%a: tensor<4x64xi8>, %b: tensor<4x64xi8>, %s: tensor<4x2xf32>) -> tensor<4x4xf32> {
  %x = qgemm.dequantize %a, %s format(#x) : tensor<4x64xi8>, tensor<4x2xf32> -> tensor<4x64xf32>
  %z = arith.constant dense<128> : tensor<4x2xi8>
  %w = qgemm.dequantize %b, %s zero(%z : tensor<4x2xi8>) format(#w)
      : tensor<4x64xi8>, tensor<4x2xf32> -> tensor<4x64xf32>
  %y = qgemm.matmul %x, %w : tensor<4x64xf32>, tensor<4x64xf32> -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}"""


def test_what_no_probe_can_check_is_not_used(tool):
    flag = "--qgemm-lower-to-nvvm=chip=sm_90a internal-unproven=mma_sync"
    run = tool("qgemm-opt", flag, input=CENTRED)
    assert "warning: this function does without mma_sync, which has never run" in run.stderr
    function = qgemm.compile(run.stdout, "sm_90a", "sim")
    assert "mma.sync" not in function.ptx and "probes" not in function.plan
    a, b = np.random.default_rng(0).integers(0, 100, (2, 4, 64), np.int8)
    found = function(a, b, np.ones((4, 2), np.float32))
    np.testing.assert_array_equal(found, np.int64(a) @ (np.int64(b) - 128).T)


def test_an_unknown_atom_is_refused(tool):
    run = tool("qgemm-opt", "--qgemm-add-fallbacks=unproven=fma", input="", check=False)
    assert "expected an atom other than fma to treat as unproven, but got 'fma'" in run.stderr


def swap_paths(lowered):
    """Makes the portable launches those that run first."""
    other = {"unproven": "portable", "portable": "unproven"}
    return re.sub(r"(?<=[ {])(unproven|portable)(?=[,}])", lambda word: other[word[0]], lowered)


def needs_hopper(backend):
    if backend == "gpu" and qgemm.gpu_chip() != "sm_90a":
        pytest.skip("needs sm_90a")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("edit", [str, swap_paths])
def test_both_paths_compute_the_function(lower, device_backend, edit):
    needs_hopper(device_backend)
    # Rows of 120 bytes go through workspace for wgmma, and not for the portable atoms.
    gemm = Gemm(64, 120, FP8_ROW, FP8_ROW, "halves", "reglu", (BF16,))
    lowered = edit(lower(gemm.text().replace("array<i64>", "array<i64>, " + NAMED)))
    function = qgemm.compile(lowered, "sm_90a", device_backend)
    assert "workspace" in [buffer["role"] for buffer in function.plan["functions"][0]["buffers"]]
    case = exact_case(gemm, 70)
    assert_same_bits(function(*case.arguments), case.results)


def grouped(kind):
    return write_product(kind, Projection(Dense((E, N, K), "bfloat16")))


@pytest.mark.parametrize(
    ("text", "atom"),
    [
        pytest.param(
            Gemm(64, 256, gate_up="runs_of_8", epilogue="swiglu").text(), "wgmma", id="fp8"
        ),
        pytest.param(FP4, "mma_sync", id="packed"),
        *(pytest.param(grouped(kind), "wgmma", id=kind) for kind in KINDS if kind != "indices"),
        pytest.param(grouped("indices"), "mma_sync", id="indices"),
    ],
)
def test_a_right_atom_passes(tool, lower, device_backend, text, atom):
    needs_hopper(device_backend)
    lowered = lower(text, atom)
    if device_backend == "sim":
        report = tool("qgemm-run", "-", "--chip=sm_90a", "--simulate-probes", input=lowered).stdout
        assert re.fullmatch(
            f"#qgemm.schedule<atom = {atom}, .* agrees with the portable .*\n", report
        )
        return
    function = qgemm.compile(lowered, "sm_90a", "gpu")
    assert function.plan["probes"]
    module = function.entry.program.lasting_module(0)
    assert library().qgemmModuleGetWarning(module, 0) is None


def test_a_probe_keeps_the_accumulators_and_the_storage(lower):
    (probe,) = plan_of(lower(Gemm(64, 256, gate_up="halves", epilogue="swiglu").text()))["probes"]
    assert [buffer["role"] for buffer in probe["buffers"]].count("result") == 2
    assert [launch["path"] for launch in probe["launches"]].count("unproven") == 1
    plan = plan_of(lower(FP4, "mma_sync"))
    stored = [
        [(buffer["type"], buffer["shape"][1:]) for buffer in each["buffers"][:6]]
        for each in (plan["functions"][0], plan["probes"][0])
    ]
    assert stored[0] == stored[1]


def test_a_wrong_instruction_is_found(tool, lower):
    # The instruction now negates its first operand.
    wrong, count = re.subn(r'(wgmma\.mma_async[^"]*), 1, 1', r"\1, -1, 1", lower(linear()))
    assert count
    run = tool("qgemm-run", "-", "--chip=sm_90a", "--simulate-probes", input=wrong, check=False)
    found = re.search(r"differs from the portable schedule in (\d+) of (\d+)", run.stderr)
    assert run.returncode == 1
    assert 0.95 < int(found[1]) / int(found[2]) < 1


# The mock's kernels write a pattern, and the one that MOCK_WRONG names writes another.


@pytest.fixture
def gpu(mock_gpu, monkeypatch):
    monkeypatch.setenv("MOCK_PATTERN", "1")
    return mock_gpu


def launched(gpu):
    return [call["kernel"].removeprefix("qgemm_") for call in gpu.calls("cuLaunchKernelEx")]


PROBES = ["probe_portable", "probe"]


@pytest.fixture
def module(runtime, gpu, lower):  # noqa: F811
    """The runtime alone, with `linear()`."""
    function = qgemm.compile(lower(linear()), "sm_90a", "sim")
    runtime.load(function.plan, function.ptx.encode())
    runtime.library.qgemmModuleGetWarning.restype = ctypes.c_char_p
    return runtime


def launch(module, m=100, **options):
    module.launch([("bf16", (m, 128)), ("bf16", (64, 128)), ("f32", (m, 64))], **options)


def warnings_of(module):
    found = (
        module.library.qgemmModuleGetWarning(module.module, ctypes.c_size_t(i)) for i in range(3)
    )
    return [warning.decode() for warning in found if warning]


def test_the_probes_run_once_in_each_context(module, gpu):
    module.call("ModuleLoad", module.module, 0)
    loading = gpu.names()
    assert loading.count("cuMemAlloc_v2") == loading.count("cuMemFree_v2") > 0
    launch(module)
    launch(module, 8)
    assert set(gpu.names()[len(loading) :]) == {"cuTensorMapEncodeTiled", "cuLaunchKernelEx"}
    launch(module, device=1)
    assert launched(gpu) == [*PROBES, "f", "f_to_8", *PROBES, "f"]
    assert warnings_of(module) == []


@pytest.mark.parametrize(
    ("variable", "warning"),
    [("MOCK_WRONG", DIFFERS), ("MOCK_FAIL", WARNING.format(r"fails \(cannot launch kernel .*\)"))],
    ids=["wrong", "refused"],
)
def test_the_portable_kernels_take_over(module, gpu, monkeypatch, variable, warning):
    monkeypatch.setenv(variable, "qgemm_probe")
    for m in (100, 8, 9):
        launch(module, m)
    assert [name for name in launched(gpu) if name not in PROBES] == [
        "f_portable",
        "f_to_8",
        "f_portable",
    ]
    (found,) = warnings_of(module)
    assert re.fullmatch(warning, found)
    assert gpu.names().count("cuMemAlloc_v2") == gpu.names().count("cuMemFree_v2")


def test_kernels_that_write_nothing_do_not_pass(module, gpu, monkeypatch):
    monkeypatch.delenv("MOCK_PATTERN")
    launch(module)
    assert launched(gpu)[-1] == "f_portable"


def test_a_first_launch_under_capture_leaves_the_probes_out_of_the_graph(module, gpu):
    driver = ctypes.CDLL(gpu.environment["QGEMM_CUDA_DRIVER"])
    graph = c_void_p()
    driver.cuStreamBeginCapture_v2(c_void_p(77), 0)
    try:
        launch(module, stream=77)
    finally:
        driver.cuStreamEndCapture(c_void_p(77), byref(graph))
    assert launched(gpu) == [*PROBES, "f"]
    # A graph is 5 microseconds for each kernel.
    assert ctypes.c_int.from_address(graph.value).value == 5


def test_a_failure_of_the_portable_probe_is_an_error_and_is_tried_again(module, gpu, monkeypatch):
    monkeypatch.setenv("MOCK_FAIL", "cuMemAlloc_v2")
    assert "cannot allocate" in refusal(launch, module)
    monkeypatch.delenv("MOCK_FAIL")
    launch(module)
    assert (launched(gpu), warnings_of(module)) == ([*PROBES, "f"], [])


def test_a_crash_names_the_way_out(tool, lower, gpu, monkeypatch):
    monkeypatch.setenv("MOCK_FAULT", "qgemm_probe")
    command = "qgemm-run", "-", "--backend=gpu"
    run = tool(*command, input=lower(linear()), check=False)
    assert run.returncode == 1
    assert "start again with QGEMM_PORTABLE=1" in run.stderr
    monkeypatch.setenv("QGEMM_PORTABLE", "1")
    assert tool(*command, input=lower(linear())).stderr == ""
    assert launched(gpu) == [*PROBES, "f_portable"]


@pytest.mark.parametrize("kernel", PROBES)
def test_a_hang_is_an_error_and_nothing_waits_for_it(tool, lower, gpu, monkeypatch, kernel):
    monkeypatch.setenv("MOCK_HANG", f"qgemm_{kernel}")
    monkeypatch.setenv("QGEMM_SELF_TEST_SECONDS", "0.01")
    run = tool("qgemm-run", "-", "--backend=gpu", input=lower(linear()), check=False)
    assert run.returncode == 1, run.stderr
    assert "did not end within QGEMM_SELF_TEST_SECONDS" in run.stderr
    assert ("start again with QGEMM_PORTABLE=1" in run.stderr) == (kernel == "probe")
    assert launched(gpu)[-1] == kernel


def test_python_ends_after_a_hang(tool, lower, gpu, monkeypatch):
    monkeypatch.setenv("MOCK_HANG", "qgemm_probe")
    monkeypatch.setenv("QGEMM_SELF_TEST_SECONDS", "0.01")
    run = tool(sys.executable, "-c", CALLS, "device", input=lower(linear()), check=False)
    assert run.returncode == 1, run.stderr
    assert "did not end within QGEMM_SELF_TEST_SECONDS" in run.stderr


@pytest.mark.parametrize("seconds", ["0", "soon", "nan"])
def test_a_limit_that_is_no_positive_number(module, gpu, monkeypatch, seconds):
    monkeypatch.setenv("QGEMM_SELF_TEST_SECONDS", seconds)
    assert "expected a positive number in QGEMM_SELF_TEST_SECONDS" in refusal(launch, module)


CALLS = """
import sys, warnings, ml_dtypes, numpy, qgemm
warnings.simplefilter("always")
function = qgemm.compile(sys.stdin.read())
arguments = [numpy.ones((rows, 128), ml_dtypes.bfloat16) for rows in (100, 64)]
if sys.argv[1] == "device":
    arguments = [qgemm.DeviceArray.from_numpy(argument) for argument in arguments]
function(*arguments), function(*arguments)
"""


@pytest.mark.parametrize("wrong", ["", "qgemm_probe"])
@pytest.mark.parametrize("caller", ["qgemm-run", "host", "device", "artifact"])
def test_every_caller_shows_the_warning_once(
    tool, lower, examples, gpu, monkeypatch, tmp_path, caller, wrong
):
    monkeypatch.setenv("MOCK_WRONG", wrong)
    if caller == "qgemm-run":
        run = tool("qgemm-run", "-", "--backend=gpu", input=lower(linear()))
    elif caller == "artifact":
        lowered = lower((examples / "aot/linear.mlir").read_text())
        tool("qgemm-translate", "--emit-artifact", "-o", tmp_path / "a", input=lowered)
        run = tool("qgemm-test-aot", tmp_path / "a")
    else:
        run = tool(sys.executable, "-c", CALLS, caller, input=lower(linear()))
    assert len(re.findall("[wW]arning: " + DIFFERS, run.stderr)) == bool(wrong)
    assert wrong or run.stderr == ""
    assert launched(gpu)[-1].endswith("_portable") == bool(wrong)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("probes", [], "expected probes for the unproven launches of 'f', but the plan has none"),
        ("probes.0.values", [[1]], "plan.probes[0].values to be an array of 2"),
        ("probes.0.values.0", [], "values[0] to be an array of 1 to 65536"),
        ("probes.0.sizes", [{"buffer": 0, "dim": 0}], "sizes to be an array of 0"),
        ("probes.0.launches.0.path", "portable", "launches of both paths"),
        ("functions.0.launches.0.path", "fast", 'unproven or portable, but got "fast"'),
        ("functions.0.launches.2.path", "unproven", "launches of both paths or of neither"),
        ("probes.0.buffers.0.shape", [1 << 30, 1 << 30], "at most 67108864 elements"),
        ("probes.0.buffers.2.shape", [0], "to have results to compare"),
    ],
)
def test_bad_probes(runtime, gpu, lower, path, value, message):  # noqa: F811
    node = plan = plan_of(lower(linear()))
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in parents:
        node = node[key]
    node[last] = value
    ptx = qgemm.compile(lower(linear()), "sm_90a", "sim").ptx.encode()
    assert message in refusal(lambda: launch(runtime.load(plan, ptx)))
