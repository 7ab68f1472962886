"""Fixtures for all tests. They work in a checkout and in a release tree."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import qgemm
from qgemm.runtime.program import Kernels, Program
from support.mock_gpu import MockGpu
from support.passed_list import PassedList

GPU = pytest.param("gpu", marks=pytest.mark.gpu)
# The chip to compile for where a test names none.
TEST_CHIP = os.environ.get("QGEMM_TEST_CHIP") or None


def pytest_addoption(parser):
    parser.addoption(
        "--passed-list",
        type=Path,
        help="leaves out the tests in this file, and adds those that pass",
    )


def pytest_configure(config):
    if path := config.getoption("--passed-list"):
        config.pluginmanager.register(PassedList(path, is_worker=hasattr(config, "workerinput")))


def pytest_report_header():
    return [f"default chip: {TEST_CHIP}"] if TEST_CHIP else []


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and qgemm.gpu_chip() is None:
        pytest.skip("no GPU")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests' kernels out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QGEMM_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(scope="session", autouse=True)
def importable():
    """Child processes import the package and the tests that this one has, installed or not."""
    with pytest.MonkeyPatch.context() as patch:
        for folder in (Path(__file__).parent, Path(qgemm.__file__).parents[1]):
            patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session", autouse=True)
def default_chip():
    """Makes QGEMM_TEST_CHIP the default of this process."""

    def with_default(create):
        def replacement(self, source, name, chip, *rest):
            # A schedule that a test wrote is for the usual chip.
            if chip is None and b"#qgemm.schedule" not in source:
                chip = TEST_CHIP
            create(self, source, name, chip, *rest)

        return replacement

    with pytest.MonkeyPatch.context() as patch:
        for kind in (Program, Kernels) if TEST_CHIP else ():
            patch.setattr(kind, "__init__", with_default(kind.__init__))
        yield


@pytest.fixture(params=["eval", "sim", GPU])
def backend(request):
    """Every way to run a function."""
    return request.param


@pytest.fixture(params=["sim", GPU])
def device_backend(request):
    """Every way to run lowered kernels."""
    return request.param


@pytest.fixture(scope="session")
def examples():
    """The folder of example programs."""
    return Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def build_dir():
    """The folder that holds bin and lib."""
    return qgemm.library_path().parents[1]


@pytest.fixture(scope="session")
def tool(build_dir):
    """Runs a tool of this build, or one on the PATH, and returns the finished process.

    tool("qgemm-opt", path, "--cse").stdout is its text. It must succeed unless check=False.
    """

    def run(name, *arguments, check=True, **options):
        program = shutil.which(name, path=build_dir / "bin") or shutil.which(name)
        if program is None:
            (pytest.fail if name.startswith("qgemm") else pytest.skip)(f"no {name}")
        names_chip = any(str(argument).startswith("--chip") for argument in arguments)
        is_mocked = "MOCK_LOG" in os.environ
        if TEST_CHIP and name == "qgemm-run" and not names_chip and not is_mocked:
            arguments = (f"--chip={TEST_CHIP}", *arguments)
        options = {"capture_output": True, "text": True, "timeout": 600, **options}
        process = subprocess.run([program, *map(str, arguments)], **options)
        assert process.returncode >= 0, f"{name} died of a signal:\n{process.stderr}"
        assert process.returncode == 0 or not check, process.stderr or process.stdout
        return process

    return run


@pytest.fixture(params=["ptxas", "ptxas-12.9", "ptxas-13.0", "ptxas-13.5"])
def disassemble(tool, tmp_path, request):
    """Turns PTX into a listing of machine code, with each ptxas of scripts/install-ptxas.sh."""
    # The first line has the program's name.
    own, usual = (tool(x, "--version").stdout.partition("\n")[2] for x in (request.param, "ptxas"))
    if request.param != "ptxas" and own == usual:
        pytest.skip("the same as ptxas")
    tool("nvdisasm-12", "--version")

    def run(ptx, chip="sm_90a"):
        cubin = tmp_path / "kernel.cubin"
        tool(request.param, f"-arch={chip}", "-", "-o", cubin, input=ptx)
        return tool("nvdisasm-12", "-c", cubin).stdout

    return run


@pytest.fixture
def mock_gpu(build_dir, tmp_path, monkeypatch):
    """Gives a mock driver to child processes. This one keeps the driver that it has."""
    mock = MockGpu(build_dir, tmp_path)
    for name, value in mock.environment.items():
        monkeypatch.setenv(name, value)
    return mock


@pytest.fixture
def no_driver(tmp_path, monkeypatch):
    """Hides the driver from child processes."""
    monkeypatch.setenv("QGEMM_CUDA_DRIVER", str(tmp_path / "libcuda.so.1"))


@pytest.fixture
def hopper(device_backend):
    """For what only sm_90a's kernels do."""
    if device_backend == "gpu" and qgemm.gpu_chip() != "sm_90a":
        pytest.skip("needs an sm_90a")
    return device_backend
