"""Rules that keep formats, epilogues and chips independent of each other."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# A rule is what must not appear in code, and where it may. Comments are free.
RULES = {
    "chip": (
        r"\b(sm|compute)_\d+|(?i:hopper|ampere|blackwell)",
        r"(lib/Chips|include/qgemm/Target)/Chip\.",
    ),
    # The simulator knows relu as a modifier of PTX's cvt.
    "activation": (r"(?i)swiglu|geglu|\bsilu|\bgelu|\brelu\b|swish", r"lib/Simulator/Conversions"),
    "format or recipe": (
        r"(?i)nvfp4|mxfp[468]|modelopt|torchao|deepseek|compressed.tensors",
        r"lib/Dialect/Graph/\w*Recipe",
    ),
    "PTX": (
        r'"[^"]*\b[a-z]\w+(\.[\w:]+)+ +[{\[]*\$\d|\.(visible|entry|reg) ',
        r"lib/(Emission/PTX|Simulator/)",
    ),
}
_STRING_OR_COMMENT = re.compile(
    r"""('(?:\\.|[^\\'])'|"(?:\\.|[^\\"\n])*")|//[^\n]*|/\*.*?\*/""", re.S
)


def find_violations(rule, name, text):
    forbidden, exempt = RULES[rule]
    if re.match(exempt, name):
        return []
    code = _STRING_OR_COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    return [
        f"{name}:{number}: {line.strip()}"
        for number, line in enumerate(code.splitlines(), 1)
        if re.search(forbidden, line)
    ]


@pytest.mark.parametrize("rule", RULES)
def test_sources_follow_the_rule(rule):
    if not (ROOT / "CMakeLists.txt").exists():
        pytest.skip("a release has no sources")
    sources = [
        path
        for folder in ("include", "lib", "tools")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".cpp", ".h")
    ]
    assert sources
    assert [
        violation
        for path in sources
        for violation in find_violations(rule, str(path.relative_to(ROOT)), path.read_text())
    ] == []


@pytest.mark.parametrize(
    ("rule", "line"),
    [
        ("chip", 'if (chip.name == "sm_90a")'),
        ("activation", "Value buildSwiGLU();"),
        ("format or recipe", 'if (name == "modelopt")'),
        ("PTX", 'emit("cvt.rni.s32.f32 $0, $1;");'),
    ],
)
def test_a_violation_is_found(rule, line):
    text = f"// {line}\n{line}\n"
    assert find_violations(rule, "lib/Pass.cpp", text) == [f"lib/Pass.cpp:2: {line}"]


def test_the_runtime_needs_neither_llvm_nor_cuda(tool, build_dir):
    library = build_dir / "lib/libqgemm_runtime.so"
    assert not re.search(r"lib(LLVM|MLIR|cuda|qgemm)", tool("ldd", library).stdout)
    assert not re.search(rb"N4llvm|N4mlir|LLVM ERROR", library.read_bytes())


@pytest.mark.parametrize("library", ["libqgemm.so", "libqgemm_runtime.so"])
def test_only_the_c_api_is_exported(tool, build_dir, library):
    symbols = tool("nm", "-Dj", "--defined-only", build_dir / "lib" / library).stdout.split()
    assert "qgemmModuleLaunch" in symbols
    assert [symbol for symbol in symbols if not symbol.startswith("qgemm")] == []
