"""Programs whose calls qgemm-lower-calls has lowered, under mlir-runner."""

import re
from pathlib import Path

import numpy as np
import pytest

LOWER = "--qgemm-lower-to-nvvm=chip=sm_80 claim=dialect"
BUFFERIZE = "--one-shot-bufferize=bufferize-function-boundaries"
TO_LLVM = ["--expand-strided-metadata", "--convert-to-llvm", "--reconcile-unrealized-casts"]
ON_DEVICE = """func.func @sum(%x: tensor<?x64xf32>) -> tensor<1x1xf32> {
  %y = qgemm.block_reduce add %x [all, all] : tensor<?x64xf32> -> tensor<1x1xf32>
  return %y : tensor<1x1xf32>
}
func.func private @into(memref<?x64xf32>, memref<1x1xf32>) attributes {qgemm.plan = "sum"}
func.func private @qgemmHostSetStream(i64)

// The mock's GPU memory is the host's.
func.func @main() {
  %rows = arith.constant 4096 : index
  %stream = arith.constant 4660 : i64
  %x = memref.alloc(%rows) {alignment = 256} : memref<?x64xf32>
  %y = memref.alloc() {alignment = 256} : memref<1x1xf32>
  call @qgemmHostSetStream(%stream) : (i64) -> ()
  call @into(%x, %y) : (memref<?x64xf32>, memref<1x1xf32>) -> ()
  call @into(%x, %y) : (memref<?x64xf32>, memref<1x1xf32>) -> ()
  return
}"""
# The mock's kernels copy their first buffer to their second.
COPY = """func.func private @printMemrefF32(tensor<*xf32>)
func.func @same(%x: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %y = qgemm.convert %x : tensor<?x2xf32> -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}
func.func @main() {
  %all = arith.constant dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]> : tensor<2x3xf32>
  %part = tensor.extract_slice %all[0, 1] [2, 2] [1, 1] : tensor<2x3xf32> to tensor<2x2xf32>
  %x = tensor.cast %part : tensor<2x2xf32> to tensor<?x2xf32>
  %y = call @same(%x) : (tensor<?x2xf32>) -> tensor<?x2xf32>
  %any = tensor.cast %y : tensor<?x2xf32> to tensor<*xf32>
  call @printMemrefF32(%any) : (tensor<*xf32>) -> ()
  return
}"""


@pytest.fixture
def lower(tool):
    def to_llvm(text, calls="--qgemm-lower-calls", bufferizes_first=False):
        text = tool("qgemm-opt", LOWER, "--mlir-print-op-generic", input=text).stdout
        if bufferizes_first:
            text = tool("mlir-opt-22", "--allow-unregistered-dialect", BUFFERIZE, input=text).stdout
        text = tool("qgemm-opt", calls, input=text).stdout
        passes = TO_LLVM if bufferizes_first else [BUFFERIZE, *TO_LLVM]
        return tool("mlir-opt-22", *passes, input=text).stdout

    return to_llvm


@pytest.fixture
def libraries(tool, build_dir):
    upstream = Path(tool("llvm-config-22", "--libdir").stdout.strip())
    utilities = [upstream / f"libmlir_{name}utils.so" for name in ("runner_", "c_runner_")]
    return [*utilities, build_dir / "lib/libqgemm_runtime.so"]


@pytest.fixture
def run(tool, lower, libraries):
    def lower_and_run(*arguments, check=True, **options):
        text = lower(*arguments, **options)
        flags = [f"--shared-libs={library}" for library in libraries]
        return tool("mlir-runner-22", "--entry-point-result=void", *flags, input=text, check=check)

    return lower_and_run


def read_numbers(process):
    return [float(x) for x in re.findall(r"[\d.]+", process.stdout.partition("data =")[2])]


@pytest.mark.gpu
def test_the_example(run, examples):
    assert read_numbers(run((examples / "embed/host.mlir").read_text())) == [16] * 8


def test_the_example_on_the_mock(run, examples, mock_gpu, tmp_path, monkeypatch):
    np.arange(8, dtype=np.float32).tofile(tmp_path / "32")
    monkeypatch.setenv("MOCK_RESULTS", str(tmp_path))
    assert read_numbers(run((examples / "embed/host.mlir").read_text())) == list(range(8))
    assert len(mock_gpu.calls("cuLaunchKernelEx")) == 1


@pytest.mark.parametrize("bufferizes_first", [False, True])
def test_a_strided_argument_arrives_dense(run, mock_gpu, bufferizes_first):
    assert read_numbers(run(COPY, bufferizes_first=bufferizes_first)) == [2, 3, 5, 6]


def test_it_links_to_an_executable(tool, lower, libraries, mock_gpu, tmp_path):
    text = COPY.replace("@main()", "@main() -> i32").replace(
        "return\n}", "%zero = arith.constant 0 : i32\nreturn %zero : i32\n}"
    )
    text = tool("mlir-translate-22", "--mlir-to-llvmir", input=lower(text)).stdout
    code, program = tmp_path / "main.o", tmp_path / "main"
    tool("llc-22", "--filetype=obj", "--relocation-model=pic", "-o", code, input=text)
    paths = [f"-Wl,-rpath,{library.parent}" for library in libraries]
    tool("c++", code, *libraries, *paths, "-o", program)
    assert read_numbers(tool(program)) == [2, 3, 5, 6]


def test_a_failed_launch_ends_the_program(run, mock_gpu, monkeypatch):
    monkeypatch.setenv("MOCK_FAIL", "cuLaunchKernelEx")
    process = run(COPY, check=False)
    assert (process.returncode, process.stdout) == (1, "")
    assert "qgemm: error: in a call of 'same_plan': cannot launch kernel" in process.stderr


def test_device_memory_stays_on_the_callers_stream(run, mock_gpu):
    run(ON_DEVICE, "--qgemm-lower-calls=device-memory")
    ordered = [call for call in mock_gpu.calls() if "stream" in call]
    assert {call["stream"] for call in ordered} == {4660}
    names = " ".join(call["call"] for call in ordered) + " "
    assert re.fullmatch(r"(cuMemAllocAsync (cuLaunchKernelEx )+cuMemFreeAsync ){2}", names)
    assert mock_gpu.names().count("cuModuleLoadDataEx") == 1
    assert not any("Memcpy" in name or "Synchronize" in name for name in mock_gpu.names())


def test_upstream_makes_a_binary_of_the_kernels(tool, examples):
    path = examples / "aot/linear.mlir"
    text = tool("qgemm-opt", path, LOWER, "--mlir-print-op-generic").stdout
    flags = ["--allow-unregistered-dialect", "--gpu-module-to-binary=format=isa"]
    text = tool("qgemm-opt", input=tool("mlir-opt-22", *flags, input=text).stdout).stdout
    assert re.search(r"gpu\.binary @kernels.*\.entry qgemm_linear", text)
    refused = tool("qgemm-translate", "--emit-plan", input=text, check=False)
    assert "export the plan before --gpu-module-to-binary" in refused.stderr
