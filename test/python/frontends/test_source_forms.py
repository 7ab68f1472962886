"""Line ends, byte-order marks, bytecode and odd names change no result, in any tool."""

import json
import os
import re
import sys

import numpy as np
import pytest

import qgemm
from support.language_server import diagnose
from support.small_programs import copy

X, W, Y = "tensor<5x40xf16>", "tensor<24x40xf16>", "tensor<5x24xf32>"


def linear(name='"größe"'):
    return f"""// Größe
func.func @{name}(%x: {X}, %w: {W}) -> {Y} {{
  %y = qgemm.matmul %x, %w : {X}, {W} -> {Y}
  return %y : {Y}
}}
"""


def encode(tool, text, form):
    if form == "bytecode":
        return tool("qgemm-opt", "--emit-bytecode", input=text.encode(), text=False).stdout
    windows = text.replace("\n", "\r\n")
    return ("" if form == "utf-8" else "\ufeff").encode(form) + windows.encode(form)


def use_every_tool(tool, path, convert):
    path.write_bytes(convert(linear()))
    lowered = tool("qgemm-opt", path, "--qgemm-lower-to-nvvm").stdout
    found = [
        lowered,
        tool("qgemm-run", path, "--backend=sim", "--check").stdout,
        tool("qgemm-tune", path, "--list", "--limit=1").stdout,
        qgemm.compile(path, backend="sim").ptx,
    ]
    path.write_bytes(convert(lowered))
    return found + [tool("qgemm-translate", f"--emit-{x}", path).stdout for x in ("ptx", "plan")]


@pytest.fixture(scope="module")
def clean(tool, tmp_path_factory):
    return use_every_tool(tool, tmp_path_factory.mktemp("clean") / "f.mlir", str.encode)


@pytest.mark.parametrize("form", ["utf-8", "utf-8-mark", "utf-16-le", "utf-16-be", "bytecode"])
def test_every_tool_takes_every_form(tool, tmp_path, clean, form):
    def convert(text):
        if form == "utf-8-mark":
            return b"\xef\xbb\xbf" + encode(tool, text, "utf-8")
        return encode(tool, text, form)

    assert (
        use_every_tool(tool, tmp_path / os.fsdecode("größe 漢".encode() + b"\xff"), convert)
        == clean
    )


def test_errors_keep_their_place(tool):
    text = linear().replace("%y = qgemm.matmul", "%y = qgemm.nonsense")
    errors = [
        tool("qgemm-opt", input=source, text=False, check=False).stderr
        for source in (text.encode(), encode(tool, text, "utf-16-le"))
    ]
    assert errors[0] == errors[1]
    assert errors[0].startswith(b"<stdin>:3:8: error")


@pytest.mark.parametrize("source", [b"\xff\xfea", b"\xff\xfe\x00\xd8a\x00"])
def test_broken_utf16(source):
    with pytest.raises(qgemm.Error, match="expected UTF-16 after its byte-order mark"):
        qgemm.compile(source, backend="eval")


def test_the_language_server_takes_a_mark(tool):
    windows = "\ufeff" + linear().replace("\n", "\r\n")
    assert diagnose(tool, windows, windows + "\r\n") == [[], []]


# As MLIR spells each, and as a plan does.
NAMES = {
    "größe": "größe",
    "grüße": "grüße",
    "../../a b/c": "../../a b/c",
    r"a\22\0A\\": 'a"\n\\',
    r"a\00b": r"a\00b",
    r"a\00c": r"a\00c",
    r"\FF": r"\FF",
    r"\FE": r"\FE",
    "n" * 300 + "1": "n" * 300 + "1",
    "n" * 300 + "2": "n" * 300 + "2",
    **{
        name: name
        for name in (
            "",
            "1",
            "%tid.x",
            "f",
            "f_param_0",
            "f.param",
            "f_param",
            "shared",
            "zeros",
            "kernels",
        )
    },
}


@pytest.fixture(scope="module")
def all_names():
    return "".join(linear(f'"{name}"') for name in NAMES)


def test_any_name_gives_a_legal_symbol(tool, all_names, tmp_path):
    function = qgemm.compile(all_names, "sm_90a", "sim")
    functions = function.plan["functions"]
    assert [each["name"] for each in functions] == list(NAMES.values())
    symbols = [launch["symbol"] for each in functions for launch in each["launches"]]
    assert len(set(symbols)) == len(NAMES)
    assert sorted(symbols) == sorted(re.findall(r"\.entry (\w+)\(", function.ptx, re.ASCII))
    tool("ptxas", "-arch=sm_90a", "-o", tmp_path / "cubin", "-", input=function.ptx)


@pytest.mark.parametrize("spelling", ["größe", r"a\00b", r"\FF", "shared", "zeros"])
def test_any_name_can_be_called(tool, backend, spelling):
    text = linear(f'"{spelling}"')
    x, w = (np.random.default_rng(n).integers(-4, 5, (n, 40)).astype(np.float16) for n in (5, 24))
    found = qgemm.compile(text, backend=backend, function=NAMES[spelling])(x, w)
    np.testing.assert_array_equal(found, x.astype(np.float64) @ w.T)
    flags = f"--backend={backend}", f"--function={NAMES[spelling]}", "--check"
    tool("qgemm-run", "-", *flags, input=text)


def test_names_that_are_escaped_alike():
    with pytest.raises(qgemm.Error, match=r"different names, but got '\\FF' twice"):
        qgemm.compile(linear(r'"\FF"') + linear(r'"\\FF"'), backend="eval")


def test_no_name_reaches_a_file_name(tool, mock_gpu, tmp_path, monkeypatch):
    folder = tmp_path / "a/b"
    monkeypatch.setenv("QGEMM_CACHE_DIR", str(folder))
    monkeypatch.setenv("QGEMM_RECORD", str(folder))
    text = linear('"../../größe"') + copy("f32", name=r'"/\00\FF"')
    script = "import json, sys, qgemm; print(json.dumps(qgemm.compile(sys.argv[1]).plan))"
    plans = [json.loads(tool(sys.executable, "-c", script, text).stdout) for _ in range(2)]
    assert plans[0] == plans[1]
    made = sorted(path.name for path in (tmp_path / "a").rglob("*") if path.is_file())
    assert sorted(re.sub("^[0-9a-f]+", "", name) for name in made) == [".mlir", ".zip"]
