"""The disk cache of kernels. Child processes use it with the mock driver."""

import os
import shutil
import subprocess
import sys

import pytest

import qgemm
from qgemm.runtime import cache
from support.small_programs import copy

# Prints how many programs it compiled. The mock's kernels copy.
SCRIPT = """
import os, sys, numpy, qgemm, qgemm.runtime.program
compiled, create = [], qgemm.runtime.program.Program.__init__
qgemm.runtime.program.Program.__init__ = lambda *all: compiled.append(create(*all))
function = qgemm.compile(*sys.argv[1:])
x = numpy.ones((4, 6), numpy.float32)
result = function(x)
assert (result == x).all() or os.environ["QGEMM_PTXAS"]
assert ".entry" in function.ptx and function.remarks == [] and function.backend == "gpu"
print(len(compiled))
"""
FILES = {"plan.json": b"{}", "kernels.cubin": bytes(range(40)), "empty": b""}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("QGEMM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/kernels-v1"


@pytest.fixture
def start(folder, mock_gpu):

    def run(*arguments):
        command = [sys.executable, "-c", SCRIPT, *(arguments or [copy("f32")])]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    return run


def compiles(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return int(output)


def test_only_what_changed_is_compiled(start, monkeypatch, tmp_path):
    assert [compiles(start()), compiles(start())] == [1, 0]
    assert compiles(start(copy("f32") + "\n")) == 1
    assert compiles(start(copy("f32"), "sm_80")) == 1
    monkeypatch.setenv("MOCK_CAPABILITY", "80")
    assert compiles(start()) == 1
    monkeypatch.setenv("QGEMM_LIBRARY", shutil.copy(qgemm.library_path(), tmp_path))
    assert [compiles(start()), compiles(start())] == [1, 0]


def test_schedules_are_kept_once_they_are_asked_for(folder, mock_gpu, tool):
    script = SCRIPT.replace("print(", "assert function.schedules == []\nprint(")
    counts = [tool(sys.executable, "-c", script, copy("f32")).stdout for _ in range(2)]
    assert counts == ["2\n", "0\n"]


@pytest.mark.skipif(not shutil.which("ptxas"), reason="no ptxas")
def test_the_cubin_is_kept(start, mock_gpu, monkeypatch):
    assert compiles(start()) == 1
    monkeypatch.setenv("QGEMM_PTXAS", "ptxas")
    assert [compiles(start()), compiles(start())] == [1, 0]
    assert [call["cubin"] for call in mock_gpu.calls("cuModuleLoadDataEx")] == [False, True, True]


def test_eight_processes_share_it_and_damage_is_repaired(start, folder):
    assert sum(map(compiles, [start() for _ in range(8)])) >= 1
    (entry,) = folder.iterdir()
    assert compiles(start()) == 0
    entry.write_bytes(entry.read_bytes()[:-100])
    assert [compiles(start()), compiles(start())] == [1, 0]


def test_no_damage_changes_what_is_loaded(folder):
    cache.store("a", FILES)
    assert cache.load("a") == FILES
    intact = (folder / "a.zip").read_bytes()
    for at, byte in enumerate(intact):
        for rest in (b"", bytes([byte ^ 1]) + intact[at + 1 :], b"\0" + intact[at + 1 :]):
            (folder / "a.zip").write_bytes(intact[:at] + rest)
            assert cache.load("a") in (None, FILES)
    (folder / "b.zip").write_bytes(intact)
    assert cache.load("b") is None


def test_the_least_recently_used_entry_goes(folder, monkeypatch):
    for age, key in enumerate("ab"):
        cache.store(key, FILES)
        os.utime(folder / f"{key}.zip", (age, age))
    monkeypatch.setattr(cache, "_MOST_BYTES", 2 * (folder / "a.zip").stat().st_size)
    cache.load("a")
    cache.store("c", FILES)
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c"]


def test_where_the_folder_is(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("QGEMM_CACHE_DIR", "")
    cache.store("a", FILES)
    assert cache.load("a") is None
    assert not list(tmp_path.iterdir())

    monkeypatch.delenv("QGEMM_CACHE_DIR")
    cache.store("a", FILES)
    entry = tmp_path / "qgemm/kernels-v1/a.zip"
    assert entry.exists()

    monkeypatch.setenv("QGEMM_CACHE_DIR", str(entry))
    with pytest.warns(UserWarning, match="cannot keep kernels in .*: Not a directory"):
        cache.store("a", FILES)
