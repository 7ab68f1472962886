"""Code for an older chip: its assembler, and newer GPUs."""

import os
import shutil
import subprocess
import sys

import pytest

import qgemm
from support.small_programs import copy

TOO_NEW = "it is too new for sm_70. Take the ptxas of CUDA 12.9"
CALL = """
import sys, numpy, qgemm
function = qgemm.compile(*sys.argv[1:])
function(numpy.ones((4, 6), numpy.float32))
assert function.remarks == []
"""


@pytest.fixture
def new_ptxas(tool):
    if "'sm_70'" in tool("ptxas", "--help").stdout:
        pytest.skip("no ptxas of CUDA 13 or later")


@pytest.fixture
def assembling_gpu(tool, mock_gpu, monkeypatch):
    tool("ptxas", "--version")
    monkeypatch.delenv("QGEMM_PTXAS")
    return mock_gpu


def loads(gpu):
    return ["cubin" if call["cubin"] else "ptx" for call in gpu.calls("cuModuleLoadDataEx")]


def make_artifact(tool, examples, chip, path, **options):
    text = tool("qgemm-opt", examples / "aot/linear.mlir", f"--qgemm-lower-to-nvvm=chip={chip}")
    flags = "--emit-artifact", "--cubin", "-o", path
    return tool("qgemm-translate", *flags, input=text.stdout, **options)


@pytest.mark.parametrize("named", [False, True])
def test_a_ptxas_that_is_too_new(tool, examples, new_ptxas, tmp_path, monkeypatch, named):
    monkeypatch.delenv("QGEMM_PTXAS", raising=False)
    if named:
        monkeypatch.setenv("QGEMM_PTXAS", "ptxas")
    run = make_artifact(tool, examples, "sm_70", tmp_path / "a", check=False)
    assert run.returncode == 1
    assert TOO_NEW in run.stderr
    assert "nvidia-cuda-nvcc-cu12" in run.stderr
    assert "driver" not in run.stderr


def test_the_driver_steps_in_for_it(tool, new_ptxas, assembling_gpu, monkeypatch):
    monkeypatch.setenv("MOCK_CAPABILITY", "70")
    errors = tool("qgemm-run", "-", "--backend=gpu", input=copy("f32")).stderr
    assert "warning: the driver assembles the PTX" in errors
    assert TOO_NEW in errors
    assert loads(assembling_gpu) == ["ptx"]


def test_a_ptxas_that_is_too_old_is_not_called_too_new(tool, assembling_gpu, monkeypatch):
    monkeypatch.setenv("MOCK_CAPABILITY", "990")
    errors = tool("qgemm-run", "-", "--backend=gpu", input=copy("f32")).stderr
    assert "'sm_990' is not defined" in errors
    assert "too new" not in errors


@pytest.mark.parametrize("chip", ["sm_70", "sm_80"])
def test_it_is_assembled_for_the_gpu_at_hand(tool, assembling_gpu, chip):
    assert tool("qgemm-run", "-", "--backend=gpu", f"--chip={chip}", input=copy("f32")).stderr == ""
    command = [sys.executable, "-W", "error", "-c", CALL, copy("f32"), chip]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""
    assert loads(assembling_gpu) == ["cubin", "cubin"]


@pytest.mark.parametrize(("chip", "ptxas"), [("sm_70", "ptxas-12"), ("sm_80", "ptxas")])
def test_an_artifact_uses_its_cubin_where_it_fits(
    tool, examples, mock_gpu, tmp_path, monkeypatch, chip, ptxas
):
    tool(ptxas, "--version")
    monkeypatch.setenv("QGEMM_PTXAS", shutil.which(ptxas))
    assert make_artifact(tool, examples, chip, tmp_path / "a").stderr == ""
    for capability in (chip.removeprefix("sm_"), "90"):
        monkeypatch.setenv("MOCK_CAPABILITY", capability)
        assert tool("qgemm-test-aot", tmp_path / "a").stderr == ""
    assert loads(mock_gpu) == ["cubin", "cubin", "ptx"]


def test_the_suite_takes_its_default_chip_from_the_environment(tool, monkeypatch):
    monkeypatch.setenv("QGEMM_TEST_CHIP", "sm_75")
    inner = f"{__file__}::test_the_default_chip"
    tool(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", inner)


def test_the_default_chip(tool):
    chip = os.environ.get("QGEMM_TEST_CHIP") or qgemm.gpu_chip() or "sm_90a"
    assert f".target {chip}\n" in qgemm.compile(copy("f32"), backend="sim").ptx
    assert f"as {chip}\n" in tool("qgemm-run", "-", "--backend=sim", input=copy("f32")).stdout
    assert qgemm.compile(copy("f32"), "sm_86", "sim").chip == "sm_86"
