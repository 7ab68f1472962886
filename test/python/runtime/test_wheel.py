"""The wheel, made from this checkout's build and installed elsewhere."""

import os
import re
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def wheel(tool, build_dir, tmp_path_factory):
    pytest.importorskip("scikit_build_core")
    if build_dir != ROOT.resolve() / "build":
        pytest.skip("not the build of a checkout")
    folder = tmp_path_factory.mktemp("wheel")
    options = "--no-deps", "--no-build-isolation", "--no-index", "--wheel-dir", folder
    tool(sys.executable, "-m", "pip", "wheel", *options, ROOT)
    (made,) = folder.iterdir()
    return made


@pytest.fixture(scope="module")
def python(tool, tmp_path_factory):
    """In this process's environment, the hook of an editable install would find the checkout."""
    folder = tmp_path_factory.mktemp("venv")
    tool(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin/python"


@pytest.fixture(scope="module")
def site(tool, python, wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    options = "--no-deps", "--no-index", "--no-compile", "--target", folder
    tool(sys.executable, "-m", "pip", "--python", python, "install", *options, wheel)
    return folder


@pytest.fixture
def run(tool, site, tmp_path):
    """Runs a command where only the wheel provides qgemm."""
    environment = {
        "PYTHONPATH": f"{site}:{sysconfig.get_path('purelib')}",
        "PATH": f"{site}/bin:{os.defpath}",
    }
    return lambda command: tool("bash", "-ec", command, cwd=tmp_path, env=environment).stdout


def test_it_is_small_and_self_contained(wheel, site, run):
    assert "-py3-none-linux_" in wheel.name
    assert wheel.stat().st_size < 25 << 20
    assert not re.search("LLVM|MLIR|llvm|not found", run(f"ldd {site}/qgemm/bin/qgemm-opt"))


def test_python_uses_the_wheels_library(python, site, run):
    script = (
        "import numpy, qgemm; print(qgemm.library_path());"
        "print(qgemm.quantize(numpy.full(2, 6, 'f4'), 'mxfp4', backend='sim').data)"
    )
    assert run(f'{python} -c "{script}"') == f"{site}/qgemm/lib/libqgemm.so\n[119]\n"


def test_vllm_finds_the_plugin(python, run):
    script = (
        "from importlib.metadata import entry_points;"
        "print(entry_points(group='vllm.general_plugins')['qgemm'].load().__module__)"
    )
    assert run(f'{python} -c "{script}"') == "qgemm.vllm\n"


def test_every_tool_is_on_the_path(site, run, examples):
    assert sorted(os.listdir(site / "bin")) == sorted(os.listdir(site / "qgemm/bin"))
    lower = f"qgemm-opt {examples}/quantize_nvfp4.mlir --qgemm-lower-to-nvvm=chip=sm_90a"
    assert ".target sm_90a" in run(f"{lower} | qgemm-translate --emit-ptx")


def test_it_reads_bytecode(run):
    assert "func.func @fp8" in run(f"qgemm-opt {ROOT}/test/fixtures/v1/scheduled.mlirbc")
