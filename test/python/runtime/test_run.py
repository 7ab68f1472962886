"""qgemm-run."""

import io
import os
import re
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from support.small_programs import SUM_AND_NEGATION, TENSOR_SCALED, copy, elementwise, scale

BF16 = ml_dtypes.bfloat16
X = np.arange(24, dtype=np.float32).reshape(4, 6)
assert_same = np.testing.assert_array_equal


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


@pytest.fixture
def run(tool, tmp_path, monkeypatch):
    """Runs a source as f.mlir, with the inputs as 0.npy, 1.npy..., in an empty folder."""
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")

    def run(source, *flags, inputs=(), backend="eval", **options):
        Path("f.mlir").write_text(source)
        for index, value in enumerate(inputs):
            Path(f"{index}.npy").write_bytes(value if isinstance(value, bytes) else npy(value))
        flags += tuple(f"--input={index}.npy" for index in range(len(inputs)))
        flags += (f"--backend={backend}",) if backend else ()
        return tool("qgemm-run", "f.mlir", *flags, **options)

    return run


@pytest.fixture
def refusal(run):
    """The errors of a run that must fail and leave no file behind."""

    def refusal(*arguments, **options):
        before = set(os.listdir())
        process = run(*arguments, check=False, **options)
        assert process.returncode == 1
        assert [n for n in set(os.listdir()) - before if not re.match(r"f\.mlir|\d\.npy", n)] == []
        return process.stderr

    return refusal


def test_files_in_and_out(run, backend):
    bits = X.astype(BF16).view(np.uint16)
    outputs = "--output=sum.npy", "--output=negated.npy"
    run(SUM_AND_NEGATION, *outputs, inputs=[bits, X.astype(BF16)], backend=backend)
    assert_same(np.load("sum.npy"), (2 * X).astype(BF16).view(np.uint16), strict=True)
    assert_same(np.load("negated.npy"), -X, strict=True)


@pytest.mark.parametrize(
    ("element", "dtype"),
    [("i1", "?"), ("i8", "i1"), ("i64", "i8"), ("f16", "f2"), ("f8E5M2", "u1"), ("bf16", "u2")],
)
def test_types_in_files(run, element, dtype):
    x = (X % 5).astype(dtype)
    run(copy(element), "--output=y.npy", inputs=[x])
    assert_same(np.load("y.npy"), x, strict=True)


def test_scalars_and_empty_arrays(run):
    for x in (X, X[:0]):
        run(scale(), "--output=y.npy", inputs=[x, np.array(3, np.float32)])
        assert_same(np.load("y.npy"), 3 * x, strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_form_of_a_file(run, version):
    x = X.reshape(2, 3, 4)
    for form in (x, np.asfortranarray(x), x.astype(">f4"), np.asfortranarray(x, ">f4")):
        run(copy("f32", "?x3x4"), "--output=y.npy", inputs=[npy(form, version)])
        assert_same(np.load("y.npy"), x, strict=True)


def with_shape(shape):
    return npy(X).replace(b"(4, 6), }".ljust(len(shape) + 3), shape + b", }")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (X.astype(float), "argument 0 of 'copy' to have element type f32, but got f64"),
        (X.view(np.uint32), "argument 0 of 'copy' to have element type f32, but got ui32"),
        (X[:, :5], "argument 0 of 'copy' to have shape [4, 6], but got [4, 5]"),
        (X.astype(complex), 'an array of integers or floats, but got the type "<c16"'),
        (X.astype(object), 'an array of integers or floats, but got the type "|O"'),
        (np.zeros(2, "f4,f4"), "a header with a plain 'descr'"),
        (np.zeros((1,) * 9), "a rank of at most 8, but got 9"),
        (b"", 'a .npy file, which starts with "\\x93NUMPY", but got ""'),
        (b"PK\3\4", "a .npy file, but got a zip archive"),
        (b"\x93NUMPY\4\0", ".npy version 1 to 3, but got 4"),
        (npy(X)[:7], "10 bytes of header, but got 7"),
        (npy(X)[:50], "128 bytes of header, but got 50"),
        (npy(X)[:-1], "96 bytes of data, as the header says, but got 95"),
        (npy(X) + b"\0", "96 bytes of data, as the header says, but got 97"),
        (with_shape(b"(-4, -6)"), "a header with a plain 'descr'"),
        (with_shape(b"(4294967296, 4294967296)"), "over 2^63 bytes of data"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_wrong_files(refusal, content, message):
    errors = refusal(copy("f32"), "--output=y.npy", inputs=[content])
    assert errors.startswith(f"0.npy: error: expected {message}")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--chip=sm_91"], "f.mlir: error: expected one of the chips sm_70, "),
        (["--function=g"], "one of the functions 'scale', but got 'g'"),
        (["--input=a.npy"], "expected 2 --input, one for each argument of 'scale', but got 1"),
        (["--input=a.npy"] * 2, "a.npy: error: cannot read the file: No such file"),
        (["--input=a.npy"] * 2 + ["--size=1"], "expected --input or --size, but got both"),
        (["--output=a", "--output=b"], "expected 1 --output, one for each result"),
        (["--output=."], ".: error: expected a file to write, but got a folder"),
        (["--output=absent/y.npy"], "absent/y.npy: error: cannot write the file: No such file"),
        (["--size=1,2"], "expected 1 --size, one for each dynamic extent of 'scale', but got 2"),
        (["--size=-1"], "extents from 0 to 2146435072, but got -1"),
    ],
)
def test_wrong_flags(refusal, flags, message):
    assert message in refusal(scale(), *flags)


def test_errors_in_the_source_are_located(refusal, examples):
    source = (examples / "fp8_swiglu_nvfp4.mlir").read_text().replace("32x56xf32", "32x55xf32")
    line = source[: source.index("%w = ")].count("\n") + 1
    assert re.match(rf"f\.mlir:{line}:8: error: .*expected.*56.*but got.*55", refusal(source))
    assert "f.mlir: error: expected a function to run, but got none" in refusal("")


def test_remarks_go_to_standard_error(run):
    assert run(TENSOR_SCALED, backend="sim").stderr.startswith("f.mlir:3:16: remark: ")


def test_no_output_changes_unless_all_can(run, refusal):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    Path("sum.npy").write_text("precious")
    # The first result takes 1328 bytes, and the second 2528.
    flags = "--size=100", "--output=sum.npy", "--output=negated.npy"
    errors = refusal(SUM_AND_NEGATION, *flags, preexec_fn=limit_file_size)
    assert "negated.npy: error: cannot write the file: File too large" in errors
    assert "this one twice" in refusal(SUM_AND_NEGATION, "--output=sum.npy", "--output=./sum.npy")
    assert Path("sum.npy").read_text() == "precious"


def test_a_full_standard_output(refusal):
    with open("/dev/full", "w") as full:
        errors = refusal(scale(), capture_output=False, stdout=full, stderr=subprocess.PIPE)
    assert errors == "<stdout>: error: cannot write: No space left on device\n"


def test_outputs_that_are_not_plain_files(run):
    piped = run(copy("f32"), "--output=/dev/stdout", inputs=[X], text=False).stdout
    assert_same(np.load(io.BytesIO(piped)), X)
    Path("target.npy").touch()
    Path("link.npy").symlink_to("target.npy")
    run(copy("f32"), "--output=link.npy", inputs=[X])
    assert_same(np.load("target.npy"), X)


def test_random_inputs_follow_the_seed_and_the_size(run):
    def draw(*flags):
        run(copy("f32"), "--output=y.npy", *flags)
        return np.load("y.npy")

    assert draw().shape == (16, 6)
    assert_same(draw(), draw("--seed=0"))
    assert (draw() != draw("--seed=1")).all()
    large = draw("--size=20000")
    assert abs(large.mean()) < 0.05 and abs(large.std() - 1) < 0.05


def test_random_scales_are_positive_and_results_are_about_one(run):
    source = """#f = #qgemm.format<f4E2M1FN, block = [1, 16], scale = f8E4M3FN>
    !codes = tensor<64x1024xf4E2M1FN>
    !scales = tensor<64x64xf8E4M3FN>
    !real = tensor<64x1024xf32>
    func.func @f(%a: !real, %p: tensor<64x512xi8>, %s: !scales) -> (tensor<64x64xf32>, !scales) {
      %q = qgemm.unpack %p : tensor<64x512xi8> -> !codes
      %w = qgemm.dequantize %q, %s format(#f) : !codes, !scales -> !real
      %c = qgemm.matmul %a, %w : !real, !real -> tensor<64x64xf32>
      return %c, %s : tensor<64x64xf32>, !scales
    }"""
    run(source, "--output=c.npy", "--output=s.npy")
    assert 0.7 < np.load("c.npy").std() < 1.4
    assert (np.load("s.npy").view(ml_dtypes.float8_e4m3fn).astype(float) > 0).all()


def test_check_passes(run, device_backend):
    output = run(TENSOR_SCALED, "--check", "--size=5", backend=device_backend).stdout
    assert "result 1 agrees with the evaluator: 0 of 10 elements are off" in output


def nudged(element, value, operation):
    """Changes the elements that equal `value`, where the mock driver only copies."""
    kind, equal = ("f", "oeq") if element[0] in "fb" else ("i", "eq")
    body = f"""%old = arith.constant {value} : {element}
    %new = arith.constant {operation} : {element}
    %is = arith.cmp{kind} {equal}, %x0, %old : {element}
    %y = arith.select %is, %new, %x0 : {element}
    linalg.yield %y : {element}"""
    return elementwise("nudged", [element], [element], body, "?x8")


@pytest.mark.parametrize(
    ("element", "dtype", "new", "count", "agrees"),
    [
        ("f32", np.float32, "2.00001", 2000, True),
        ("f32", np.float32, "2.001", 1, False),
        ("f32", np.float32, "0x7FC00000", 1, False),
        ("f32", np.float32, "0x7F800000", 1, False),
        ("bf16", BF16, "2.015625", 2000, True),
        ("bf16", BF16, "2.03125", 1, False),
        ("i8", np.int8, "3", 1, False),
    ],
)
def test_check_applies_its_tolerance(run, mock_gpu, element, dtype, new, count, agrees):
    x = np.ones((250, 8), dtype)
    x.reshape(-1)[-count:] = 2
    source = nudged(element, "2" if element == "i8" else "2.0", new)
    process = run(source, "--check", inputs=[x], backend="gpu", check=False)
    assert process.returncode == (0 if agrees else 1), process.stderr
    if not agrees:
        assert f"differs from the evaluator's: {count} of 2000 elements" in process.stderr
        assert f"at [249, {8 - count}] expected " in process.stderr


def test_check_says_when_it_has_nothing_to_compare(run, no_driver):
    assert "warning: --check has nothing to compare" in run(scale(), "--check").stderr
    assert "in the simulator" in run(scale(), "--check", backend=None).stdout


def test_without_a_driver(run, refusal, no_driver):
    errors = refusal(scale(), "--output=y.npy", backend="gpu")
    assert errors.startswith("f.mlir: error: expected a CUDA driver, but found none")
    assert "on the CPU, in the evaluator" in run(scale(), backend=None).stdout


def test_on_the_mock_gpu(run, mock_gpu):
    run(copy("f32"), "--output=y.npy", inputs=[X], backend=None)
    assert_same(np.load("y.npy"), X)
    assert mock_gpu.names().count("cuMemAlloc_v2") == mock_gpu.names().count("cuMemFree_v2") == 2


def test_a_wrong_gpu_and_a_failed_kernel(refusal, mock_gpu, monkeypatch):
    errors = refusal(scale(), "--chip=sm_100a", "--output=y.npy", backend="gpu")
    assert "expected a GPU that runs code for sm_100a, but got Mock GPU, which is sm_90" in errors
    monkeypatch.setenv("MOCK_FAIL", "cuStreamSynchronize")
    errors = refusal(scale(), "--output=y.npy", backend="gpu")
    assert "cannot finish the work on the GPU: MOCK_PLANTED" in errors


def test_bench_replays_a_graph_over_rotating_inputs(run, mock_gpu):
    assert "\n5.00 us per call" in run(copy("f32"), "--bench", backend="gpu").stdout
    captured = [call for call in mock_gpu.calls("cuLaunchKernelEx") if call["stream"]]
    assert len({call["parameters"][0] for call in captured}) == 128


def test_bench(run, backend):
    assert float(re.search(r"([\d.]+) us", run(scale(), "--bench", backend=backend).stdout)[1]) > 0


@pytest.mark.skipif(not shutil.which("ptxas"), reason="no ptxas")
@pytest.mark.parametrize("place", ["PATH", "CUDA_HOME", "QGEMM_PTXAS", None])
def test_ptxas_is_used_where_there_is_one(run, mock_gpu, monkeypatch, place):
    ptxas = Path(shutil.which("ptxas"))
    monkeypatch.setenv("PATH", "/absent")
    monkeypatch.delenv("CUDA_HOME", raising=False)
    monkeypatch.delenv("QGEMM_PTXAS")
    if place:
        values = {"QGEMM_PTXAS": ptxas, "PATH": ptxas.parent, "CUDA_HOME": ptxas.parents[1]}
        monkeypatch.setenv(place, str(values[place]))
    assert run(scale(), "--chip=sm_70", backend="gpu").stderr == ""
    assert [call["cubin"] for call in mock_gpu.calls("cuModuleLoadDataEx")] == [bool(place)]


def test_a_ptxas_that_fails(run, refusal, mock_gpu, monkeypatch, tmp_path):
    ptxas = tmp_path / "ptxas"
    ptxas.write_text("#!/bin/sh\necho too old; exit 1\n")
    ptxas.chmod(0o755)
    monkeypatch.setenv("QGEMM_PTXAS", str(ptxas))
    assert f"QGEMM_PTXAS={ptxas}: too old" in refusal(scale(), backend="gpu")
    monkeypatch.delenv("QGEMM_PTXAS")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "warning: the driver assembles the PTX" in run(scale(), backend="gpu").stderr
    assert [call["cubin"] for call in mock_gpu.calls("cuModuleLoadDataEx")] == [False]
