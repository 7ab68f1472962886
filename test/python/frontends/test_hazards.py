"""Input that MLIR's own parser, verifiers or bytecode reader do not survive gets an error."""

import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import qgemm
from codegen.test_limits import TOOLS, refusal
from support.language_server import diagnose

INDEX_ARRAY = "module attributes {test.a = array<index: 1>} {}"
# The count of arguments and attributions wraps around in the verifier.
ATTRIBUTIONS = """gpu.module @k {
  "gpu.func"() <{function_type = (i32) -> ()}> ({
  ^bb0(%a: i32):
    gpu.return
  }) {sym_name = "f", workgroup_attributions = 4294967295 : i64} : () -> ()
}"""
VALUES = np.arange(200, dtype=np.float32)
CONSTANTS = f"""func.func @f(%x: tensor<200xf32>) -> tensor<200xf32> {{
  %c = arith.constant dense<{VALUES.tolist()}> : tensor<200xf32>
  %r = arith.constant dense_resource<blob> : tensor<200xf32>
  %y = arith.addf %x, %c : tensor<200xf32>
  %z = arith.addf %y, %r : tensor<200xf32>
  return %z : tensor<200xf32>
}}
{{-# dialect_resources: {{builtin: {{blob: "0x04000000{VALUES.tobytes().hex()}"}}}} #-}}"""


@pytest.fixture(scope="module")
def bytecode(tool):
    return tool("qgemm-opt", "--emit-bytecode", input=CONSTANTS.encode(), text=False).stdout


def assert_all_say(tool, path, start):
    assert refusal(path).startswith(f"{path}{start}")
    for command in TOOLS:
        assert tool(*command, path, check=False).stderr.startswith(f"{path}{start}")


@pytest.mark.parametrize(
    ("text", "line", "column", "message"),
    [
        (INDEX_ARRAY, 1, 35, "expected an array of integers or floats, but got index"),
        (ATTRIBUTIONS, 2, 3, "expected IR that MLIR can parse and verify"),
    ],
    ids=["parser", "verifier"],
)
def test_text_that_would_crash_gets_a_located_error(tool, tmp_path, text, line, column, message):
    (tmp_path / "f.mlir").write_text(text)
    assert_all_say(tool, tmp_path / "f.mlir", f":{line}:{column}: error: {message}")
    ((diagnostic,),) = diagnose(tool, text)
    assert diagnostic["message"].startswith(message)
    assert diagnostic["range"]["start"] == {"line": line - 1, "character": column - 1}


def test_a_count_that_the_reader_would_allocate_for(tool, tmp_path, bytecode):
    # After the producer's name come the dialect section's id and length, then its first count.
    at = bytecode.index(b"\0", 5) + 3
    assert bytecode[at - 2] == 1
    (tmp_path / "f.mlirbc").write_bytes(bytecode[:at] + b"\0" + b"\x7f" * 8 + bytecode[at + 9 :])
    assert_all_say(tool, tmp_path / "f.mlirbc", ": error: expected bytecode that MLIR can read")


def test_truncated_bytecode(tool, tmp_path, bytecode):
    (tmp_path / "f.mlirbc").write_bytes(bytecode[:-40])
    assert_all_say(tool, tmp_path / "f.mlirbc", ": error: cannot read the bytecode: ")


def test_a_resource_is_a_constant(backend):
    assert (qgemm.compile(CONSTANTS, backend=backend)(VALUES) == 3 * VALUES).all()


@pytest.mark.parametrize("backend", ["eval", "sim"])
@pytest.mark.parametrize(
    "text",
    [CONSTANTS.split("{-#")[0], CONSTANTS.replace(VALUES.tobytes().hex(), "00000000")],
    ids=["absent", "short"],
)
def test_a_resource_without_all_its_bytes_is_an_error(backend, text):
    with pytest.raises(qgemm.Error, match="<source>:3:8: error: "):
        qgemm.compile(text, backend=backend)(VALUES)


def test_bytecode_keeps_its_constants_whatever_is_printed(tool, bytecode):
    flags = ["--mlir-elide-elementsattrs-if-larger=1", "--mlir-elide-resource-strings-if-larger=1"]
    flags += ["--mlir-print-local-scope", "--emit-bytecode"]
    again = tool("qgemm-opt", *flags, input=bytecode, text=False).stdout
    assert (qgemm.compile(again, backend="eval")(VALUES) == 3 * VALUES).all()


@pytest.mark.parametrize("children", [signal.SIG_DFL, signal.SIG_IGN], ids=["reaped", "ignored"])
def test_threads_read_bytecode_side_by_side(bytecode, children):
    def run(_):
        return qgemm.compile(bytecode, backend="eval")(VALUES)

    before = signal.signal(signal.SIGCHLD, children)
    try:
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(run, range(48)))
    finally:
        signal.signal(signal.SIGCHLD, before)
    assert (np.array(results) == 3 * VALUES).all()


WATCH_FORKS = """
import ctypes, pathlib, sys, qgemm
forks = []
note = ctypes.CFUNCTYPE(None)(lambda: forks.append(1))
getattr(ctypes.CDLL(None), "__register_atfork")(note, None, None, None)
for path in sys.argv[1:]:
    qgemm.compile(pathlib.Path(path), backend="eval")
print(len(forks))
"""


def test_the_library_never_forks_its_host(tool, tmp_path, bytecode):
    (tmp_path / "bytecode").write_bytes(bytecode)
    tool("qgemm-opt", "--mlir-print-op-generic", "-o", tmp_path / "generic", input=CONSTANTS)
    assert (
        tool(sys.executable, "-c", WATCH_FORKS, "bytecode", "generic", cwd=tmp_path).stdout == "0\n"
    )


def test_a_library_without_its_reader_says_so(tool, tmp_path, bytecode, monkeypatch):
    (tmp_path / "bytecode").write_bytes(bytecode)
    monkeypatch.setenv("QGEMM_LIBRARY", shutil.copy(qgemm.library_path(), tmp_path))
    errors = tool(sys.executable, "-c", WATCH_FORKS, "bytecode", cwd=tmp_path, check=False).stderr
    assert f"bytecode: error: cannot run {tmp_path}/qgemm-read" in errors
