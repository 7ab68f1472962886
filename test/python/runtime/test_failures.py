"""A full disk, a failed launch and an unfit driver or GPU give a clear error and lose nothing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from runtime.test_tuning import linear
from support.small_programs import copy

NO_SPACE = "No space left on device"
# Runs a command while `disk` has the files of `before` and $1 free pages, then keeps its files.
WITH_FULL_DISK = """
mount -t tmpfs -o size=256k none disk && cp -a before/. disk || exit 99
head -c $(($1 * $(getconf PAGESIZE))) /dev/zero > disk/.spare
cat /dev/zero > disk/.filler 2> /dev/null
rm disk/.spare; shift
"$@"; status=$?
rm disk/.filler; cp -a disk after; exit $status
"""


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("f.mlir").write_text(linear())


@pytest.fixture
def full_disk(tool, build_dir, monkeypatch):
    """Runs a command with a full `disk`. Returns the process, and the files there afterwards."""
    Path("disk").mkdir()
    if tool("unshare", "-rm", "mount", "-t", "tmpfs", "none", "disk", check=False).returncode:
        pytest.skip("cannot mount a file system")
    monkeypatch.setenv("PATH", f"{build_dir / 'bin'}:{os.environ['PATH']}")

    def run(*command, files=None, free=0):
        for folder in ("before", "after"):
            shutil.rmtree(folder, ignore_errors=True)
        Path("before").mkdir()
        for name, contents in (files or {}).items():
            Path("before", name).write_text(contents)
        shell = "unshare", "-rm", "sh", "-c", WITH_FULL_DISK, "sh"
        process = tool(*shell, free, *command, check=False)
        left = (path for path in Path("after").rglob("*") if path.is_file())
        return process, {path.name: path.read_text(errors="replace") for path in left}

    return run


@pytest.fixture
def lowered(tool):
    tool("qgemm-opt", "f.mlir", "--qgemm-lower-to-nvvm", "-o", "lowered.mlir")


WRITERS = {
    "opt": ["qgemm-opt", "lowered.mlir", "-o"],
    "bytecode": ["qgemm-opt", "lowered.mlir", "--emit-bytecode", "-o"],
    "ptx": ["qgemm-translate", "lowered.mlir", "--emit-ptx", "-o"],
    "artifact": ["qgemm-translate", "lowered.mlir", "--emit-artifact", "-o"],
    "run": ["qgemm-run", "f.mlir", "--backend=eval", "--output"],
}


@pytest.mark.parametrize("writer", WRITERS)
def test_an_older_output_survives(full_disk, lowered, writer):
    process, files = full_disk(*WRITERS[writer], "disk/out", files={"out": "older"}, free=1)
    assert process.stderr == f"disk/out: error: cannot write the file: {NO_SPACE}\n"
    assert (process.returncode, files) == (1, {"out": "older"})


@pytest.mark.parametrize("writer", ["opt", "ptx"])
def test_a_link_and_a_pipe_stay_what_they_are(tool, lowered, writer):
    Path("real").touch()
    Path("link").symlink_to("real")
    tool(*WRITERS[writer], "link")
    assert Path("link").is_symlink()
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        Path("lowered.mlir").write_text("module {}")
        tool(*WRITERS[writer], "pipe")
        assert pipe.read().decode() == tool(*WRITERS[writer], "-").stdout
    assert Path("pipe").is_fifo()


@pytest.mark.parametrize(
    "command", [WRITERS["opt"][:-1], WRITERS["ptx"][:-1], ["qgemm-tune", "f.mlir", "--list"]]
)
def test_a_full_standard_output(tool, lowered, command):
    with open("/dev/full", "w") as full:
        options = {"capture_output": False, "stdout": full, "stderr": subprocess.PIPE}
        process = tool(*command, check=False, **options)
    assert process.returncode == 1
    assert process.stderr.endswith(f"<stdout>: error: cannot write: {NO_SPACE}\n")


@pytest.mark.parametrize("free", [0, 1], ids=["at the start", "at the end"])
def test_the_tuning_file_survives(full_disk, mock_gpu, monkeypatch, free):
    monkeypatch.setenv("MOCK_PATTERN", "1")
    # It fills its page, so one more entry takes another.
    older = '{"format":"qgemm.tuning","version":2}'.ljust(os.sysconf("SC_PAGESIZE") - 1) + "\n"
    command = "qgemm-tune", "f.mlir", "--limit=1", "--output=disk/tuned"
    process, files = full_disk(*command, files={"tuned": older}, free=free)
    assert process.stderr == f"disk/tuned: error: cannot write the file: {NO_SPACE}\n"
    assert (process.returncode, files) == (1, {"tuned": older})
    assert ("best: " in process.stdout) == bool(free)


COMPILE = "import pathlib, qgemm; print(qgemm.compile(pathlib.Path('f.mlir')).remarks)"


@pytest.mark.parametrize(
    ("variable", "warning"),
    [("QGEMM_CACHE_DIR", "cannot keep kernels"), ("QGEMM_RECORD", "cannot record programs")],
)
def test_python_goes_on_and_leaves_no_part(full_disk, mock_gpu, monkeypatch, variable, warning):
    monkeypatch.setenv(variable, "disk")
    process, files = full_disk(sys.executable, "-c", COMPILE)
    assert warning in process.stderr
    assert NO_SPACE in process.stderr
    assert (process.returncode, files) == (0, {})


@pytest.mark.parametrize("folder", ["disk", "absent"])
def test_ptxas_needs_no_temporary_folder(tool, full_disk, lowered, folder):
    tool("ptxas", "--version")
    process, files = full_disk("env", f"TMPDIR={folder}", *WRITERS["artifact"], "out", "--cubin")
    assert (process.stderr, files) == ("", {})
    assert b"\x7fELF" in Path("out").read_bytes()


@pytest.mark.parametrize(
    "habit",
    [
        "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
        "import os; os.environ['TMPDIR'] = 'absent'",
        "import os; os.close(0); os.close(2)",
    ],
    ids=["SIGCHLD", "TMPDIR", "closed streams"],
)
def test_ptxas_runs_in_any_host(tool, mock_gpu, monkeypatch, habit):
    tool("ptxas", "--version")
    monkeypatch.delenv("QGEMM_PTXAS")
    monkeypatch.setenv("QGEMM_CACHE_DIR", "")
    assert tool(sys.executable, "-c", f"{habit}\n{COMPILE}").stdout == "[]\n"


def test_the_driver_stands_in_for_ptxas_only_once(tool, mock_gpu, tmp_path, monkeypatch):
    tool("ptxas", "--version")
    real = shutil.which("ptxas")
    Path("ptxas").write_text(f'#!/bin/sh\ntest -f well && exec {real} "$@"\necho killed >&2\n')
    Path("ptxas").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("QGEMM_PTXAS")
    monkeypatch.setenv("QGEMM_CACHE_DIR", "cache")
    command = sys.executable, "-c", COMPILE
    assert (
        f"the driver assembles the PTX, because {tmp_path}/ptxas cannot: killed"
        in tool(*command).stdout
    )
    Path("well").touch()
    assert tool(*command).stdout == "[]\n"


CALL_TWICE = """
import os, sys, numpy, qgemm
function = qgemm.compile(sys.argv[1])
x, out = numpy.ones((4, 6), numpy.float32), numpy.zeros((4, 6), numpy.float32)
os.environ["MOCK_FAIL"] = sys.argv[2]
try:
    function(x, out=out)
except qgemm.Error as error:
    print(error)
assert not out.any()
del os.environ["MOCK_FAIL"]
assert (function(x, out=out) == x).all()
"""


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("cuModuleLoadDataEx", "cannot load the kernels"),
        ("cuMemAlloc_v2", "cannot allocate 96 bytes on the GPU"),
        ("cuLaunchKernelEx", "cannot launch kernel 'qgemm_copy'"),
        ("cuStreamSynchronize", "cannot finish the work on the GPU"),
    ],
)
def test_a_failed_call_changes_no_result_and_can_be_repeated(tool, mock_gpu, call, message):
    output = tool(sys.executable, "-c", CALL_TWICE, copy("f32"), call).stdout
    assert output.startswith(f"{message}: MOCK_PLANTED")
    calls = mock_gpu.names()
    assert calls.count("cuMemAlloc_v2") - (call == "cuMemAlloc_v2") == calls.count("cuMemFree_v2")


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("QGEMM_CUDA_DRIVER", "absent.so", "expected a CUDA driver, but found none"),
        ("MOCK_VERSION", "11080", "expected a driver for CUDA 12.0 or later, but got one for 11.8"),
        ("MOCK_FAIL", "ptx", "which is too old for this PTX"),
        ("MOCK_CAPABILITY", "61", "but got Mock GPU, which is sm_61"),
        ("MOCK_FAIL", "cuLaunchKernelEx", "cannot launch kernel 'qgemm_linear'"),
    ],
)
def test_every_caller_says_why_and_keeps_its_file(
    tool, mock_gpu, monkeypatch, variable, value, message
):
    monkeypatch.setenv(variable, value)
    older = '{"format":"qgemm.tuning","version":2}\n'
    Path("out").write_text(older)
    script = (
        "import pathlib, numpy, qgemm; x = numpy.ones((256, 512), numpy.float16)\n"
        "qgemm.compile(pathlib.Path('f.mlir'), backend='gpu')(x, x)"
    )
    for command in (
        ["qgemm-run", "f.mlir", "--backend=gpu", "--output=out"],
        ["qgemm-tune", "f.mlir", "--limit=1", "--output=out"],
        [sys.executable, "-c", script],
    ):
        process = tool(*command, check=False)
        assert message in process.stderr
        assert (process.returncode, Path("out").read_text()) == (1, older)


def test_an_old_driver_is_not_passed_over_in_silence(tool, mock_gpu, monkeypatch):
    monkeypatch.setenv("MOCK_VERSION", "11080")
    for command in (["qgemm-run", "f.mlir"], [sys.executable, "-c", COMPILE]):
        assert "running on the CPU: expected a driver for CUDA 12.0" in tool(*command).stderr
    monkeypatch.setenv("QGEMM_CUDA_DRIVER", "absent.so")
    for command in (["qgemm-run", "f.mlir"], [sys.executable, "-c", COMPILE]):
        assert tool(*command).stderr == ""
