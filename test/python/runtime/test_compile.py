"""qgemm.compile, and calls on host arrays."""

import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import qgemm
from support.known_chips import ALL_CHIPS
from support.small_programs import SUM_AND_NEGATION, TENSOR_SCALED, copy, elementwise, scale

BF16 = ml_dtypes.bfloat16
X = np.arange(24, dtype=np.float32).reshape(4, 6)
assert_same = np.testing.assert_array_equal


def misaligned(array):
    moved = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


class Foreign:
    """A tensor of a library that qgemm knows only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldForeign(Foreign):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


def refusal(action, *arguments, **options):
    with pytest.raises(qgemm.Error) as caught:
        action(*arguments, **options)
    return str(caught.value)


def test_one_function_serves_every_size(backend):
    function = qgemm.compile(scale(), backend=backend)
    for rows in (4, 0, 1):
        assert_same(function(X[:rows], 0.5), X[:rows] / 2, strict=True)


def test_several_results_and_types_that_numpy_lacks(backend):
    function = qgemm.compile(SUM_AND_NEGATION, backend=backend)
    results = function(X.astype(BF16), np.full((4, 6), 0x3F80, np.uint16))
    assert isinstance(results, tuple)
    assert_same(results[0], (X + 1).astype(BF16), strict=True)
    assert_same(results[1], -X, strict=True)


@pytest.mark.parametrize(
    ("element", "dtype"),
    [("i1", bool), ("i8", np.int8), ("f16", np.float16), ("f8E4M3FN", ml_dtypes.float8_e4m3fn)],
)
def test_element_types(backend, element, dtype):
    x = (X % 5).astype(dtype)
    assert_same(qgemm.compile(copy(element), backend=backend)(x), x, strict=True)


def test_any_layout_of_an_argument(backend):
    function = qgemm.compile(scale(), backend=backend)
    wide = np.repeat(X, 2, axis=1)[:, ::2]
    backwards = X[::-1].copy()[::-1]
    arrays = [np.asfortranarray(X), wide, backwards, X.astype(">f4"), misaligned(X)]
    for value in [*arrays, Foreign(X), Foreign(wide), OldForeign(wide)]:
        assert_same(function(value, 2.0), 2 * X, strict=True)
    assert_same(function(np.broadcast_to(X[0], (3, 6)), 2.0), 2 * X[[0, 0, 0]])


@pytest.mark.parametrize("factor", ["f32!", "f32."])
def test_scalars(backend, factor):
    function = qgemm.compile(scale(factor), backend=backend)
    for three in (3, 3.0, np.float32(3), np.array(3, np.float32), np.float64(3)):
        assert_same(function(X, three), 3 * X)


def test_an_integer_scalar_must_fit():
    body = "%y = arith.addi %x0, %x1 : i8\nlinalg.yield %y : i8"
    function = qgemm.compile(elementwise("add", ["i8", "i8!"], ["i8"], body), backend="eval")
    x = X.astype(np.int8)
    assert_same(function(x, -3), x - 3)
    assert_same(function(x, 255), x - 1)
    for value in (256, -129, 1.5):
        assert f"an integer from -128 to 255, but got {value}" in refusal(function, x, value)


def test_out(backend):
    function = qgemm.compile(scale(), backend=backend)
    canvas = np.full((4, 12), -1, np.float32)
    for out in (np.empty_like(X), misaligned(X), X.astype(">f4"), canvas[:, ::2]):
        assert function(X, 2.0, out=out) is out
        assert_same(out, 2 * X)
    assert_same(canvas[:, 1::2], -1)

    outs = np.empty((4, 6), np.uint16), np.empty_like(X)
    qgemm.compile(SUM_AND_NEGATION, backend=backend)(X.astype(BF16), X.astype(BF16), out=outs)
    assert_same(outs[0].view(BF16), (2 * X).astype(BF16))
    assert_same(outs[1], -X)


def test_wrong_calls(backend):
    function = qgemm.compile(scale(), backend=backend)
    x, frozen = X.copy(), np.broadcast_to(X, X.shape)
    for arguments, options, message in [
        ((X,), {}, "expected 2 arguments for 'scale', but got 1"),
        ((X.astype(float), 1), {}, "argument 0 of 'scale' to have element type f32, but got f64"),
        ((X.astype(complex), 1), {}, "element type f32, but got complex128"),
        ((X.astype(object), 1), {}, "element type f32, but got object"),
        ((X.T, 1), {}, "to have shape [6, 6], but got [6, 4]"),
        ((X, X), {}, "argument 1 of 'scale' to have rank 0, but got 2"),
        ((X.tolist(), 1), {}, "a NumPy array or a DLPack tensor, but got list"),
        ((x, 2), {"out": x}, "to have memory of its own, but it overlaps argument 0"),
        ((X, 2), {"out": x[:3]}, "result 0 of 'scale' to have shape [4, 6], but got [3, 6]"),
        ((X, 2), {"out": frozen}, "to be writable, but got a read-only array"),
        ((X, 2), {"out": (x, x)}, "expected 1 result in out for 'scale', but got 2"),
        ((X, 2), {"stream": 5}, "expected GPU tensors with a stream, but got host arrays"),
    ]:
        assert message in refusal(function, *arguments, **options)
    assert_same(x, X)


def test_pytorch_on_the_cpu():
    torch = pytest.importorskip("torch")
    x = torch.arange(24, dtype=torch.bfloat16).reshape(6, 4).t()
    total, negated = qgemm.compile(SUM_AND_NEGATION, backend="eval")(x, x.clone().requires_grad_())
    torch.testing.assert_close(total, 2 * x, rtol=0, atol=0)
    torch.testing.assert_close(negated, -x.float(), rtol=0, atol=0)
    codes = x.to(torch.float8_e4m3fn)
    for rows in (4, 0):
        result = qgemm.compile(copy("f8E4M3FN"), backend="eval")(codes[:rows])
        assert result.dtype == codes.dtype
        assert torch.equal(result.float(), codes[:rows].float())


def test_choosing_a_function(backend):
    source = scale() + copy("f32")
    assert_same(qgemm.compile(source, backend=backend, function="copy")(X), X)
    assert_same(qgemm.compile(source, backend=backend, function="scale")(X, 2), 2 * X)
    assert "but got none" in refusal(qgemm.compile(source, backend=backend), X)
    assert "'scale', 'copy', but got 'other'" in refusal(
        qgemm.compile, source, backend=backend, function="other"
    )


def test_what_was_compiled():
    function = qgemm.compile(TENSOR_SCALED, chip="sm_80", backend="eval")
    assert function.chip == function.plan["chip"] == "sm_80"
    assert ".target sm_80" in function.ptx
    assert "llvm.func" in function.lowered
    launches = function.plan["functions"][0]["launches"]
    assert len(launches) == function.ptx.count(".entry") > 1
    assert function.remarks[0].startswith("<source>:3:16: remark: ")


def test_workspace_is_provided(device_backend):
    x = np.full((3, 32), 6, np.float32)
    packed, scales = qgemm.compile(TENSOR_SCALED, backend=device_backend)(x)
    assert_same(packed, np.full((3, 16), 0x77))
    assert_same(scales.astype(float), np.full((3, 2), 448))


def test_forms_of_the_source(tool, tmp_path):
    text = "// Größe\n" + scale()
    path = tmp_path / "größe.mlirbc"
    tool("qgemm-opt", "--emit-bytecode", "-o", path, input=text)
    windows = text.replace("\n", "\r\n")
    for source in (path, windows, windows.encode("utf-8-sig"), windows.encode("utf-16")):
        assert_same(qgemm.compile(source, backend="eval")(X, 2), 2 * X)
    assert "error: " in refusal(qgemm.compile, path.read_bytes()[:60])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("func.func @f() {\n  nonsense\n}",), "<source>:2:3: error: custom op 'nonsense'"),
        ((Path("absent.mlir"),), "absent.mlir: error: cannot read the file: No such file"),
        ((None,), "expected MLIR as str, bytes or a Path, but got NoneType"),
        (("", "sm_91"), "sm_121a, but got 'sm_91'"),
        (("", "sm_90a},cse{"), "but got 'sm_90a},cse{'"),
        (("", 90), "expected the name of a chip, but got 90"),
        (("", None, "cpu"), "expected one of the back ends gpu, sim, eval, but got 'cpu'"),
    ],
)
def test_wrong_sources_and_options(arguments, message):
    assert message in refusal(qgemm.compile, *arguments)


def test_threads(backend):
    shared = qgemm.compile(scale(), backend=backend)

    def work(factor):
        return qgemm.compile(scale(), backend=backend)(shared(X, factor), 2)

    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(work, range(4))), [2 * factor * X for factor in range(4)])


@pytest.fixture
def python(tool):
    """Runs a script in a fresh interpreter, and returns its output and errors."""

    def run(script):
        script = "import qgemm, sys\n" + script
        process = tool(sys.executable, "-c", script, check=False)
        return process.stdout + process.stderr

    return run


DEFAULTS = (
    "f = qgemm.compile(''); print(qgemm.gpu_chip(), f.chip, f.backend, 'torch' in sys.modules)"
)


def test_defaults_without_a_driver(python, no_driver):
    assert python(DEFAULTS) == "None sm_90a eval False\n"
    assert "Error: expected a CUDA driver" in python("qgemm.compile('', backend='gpu')")


@pytest.mark.parametrize(
    ("capability", "chip"),
    [
        *[(87, "sm_87"), (90, "sm_90a"), (100, "sm_100a"), (101, "sm_90"), (103, "sm_103a")],
        *[(107, "sm_100f"), (110, "sm_110a"), (120, "sm_120a"), (121, "sm_121a"), (130, "sm_90")],
    ],
)
def test_defaults_with_a_gpu(python, mock_gpu, monkeypatch, capability, chip):
    monkeypatch.setenv("MOCK_CAPABILITY", str(capability))
    assert python(DEFAULTS) == f"{chip} {chip} gpu False\n"


@pytest.mark.parametrize(
    ("capability", "kibibytes"), [(75, 64), (86, 99), (121, 99), (130, 163), (130, 99), (130, 64)]
)
def test_the_kernels_fit_the_gpus_shared_memory(tool, mock_gpu, monkeypatch, capability, kibibytes):
    monkeypatch.setenv("MOCK_CAPABILITY", str(capability))
    if capability == 130:
        monkeypatch.setenv("MOCK_SHARED_KIB", str(kibibytes))
    x, y = "tensor<2048x1024xf16>", "tensor<2048x2048xf32>"
    text = f"""func.func @f(%x: {x}, %w: {x}) -> {y} {{
      %y = qgemm.matmul %x, %w : {x}, {x} -> {y}
      return %y : {y}
    }}"""
    tool("qgemm-run", "-", "--backend=gpu", input=text)
    (launch,) = mock_gpu.calls("cuLaunchKernelEx")
    assert 0 < launch["shared_bytes"] <= kibibytes << 10


def test_the_tests_know_every_chip():
    assert f"the chips {', '.join(ALL_CHIPS)}, but got" in refusal(qgemm.compile, "", "sm_1")


def test_a_missing_library(python, monkeypatch):
    monkeypatch.setenv("QGEMM_LIBRARY", "/absent/libqgemm.so")
    assert "expected the library at /absent/libqgemm.so, but found none" in python(DEFAULTS)


def test_the_documented_example(monkeypatch, examples):
    monkeypatch.chdir(examples.parent)
    exec(Path("docs/guide/python.md").read_text().split("```python")[1].split("```")[0], {})


@pytest.mark.parametrize("name", ["opt", "translate", "run", "tune", "lsp-server"])
def test_each_tool_names_its_version(tool, name):
    project = (Path(__file__).parents[3] / "pyproject.toml").read_text()
    version = tomllib.loads(project)["project"]["version"]
    assert tool(f"qgemm-{name}", "--version").stdout.startswith(f"qgemm {version}, with LLVM 22")
