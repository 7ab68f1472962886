"""Rules that keep formats, epilogues, chips and the levels of the compiler apart."""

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
    "atom trait": (
        r"TensorAtom\b|AtomTraits|Atoms/Atoms\.h|kFewRowsOfTile|kMemoryBoundRows|\bAtom::(?!Fma)",
        r"(lib|include/qgemm)/(Atoms|Scheduling)/",
    ),
    # Tiling copies it to the launch, as a record.
    "schedule below the graph": (
        r"ScheduleAttr",
        r"(?!(lib|include/qgemm)/(Atoms|Conversion|Distributions|Emission|Transforms|Utils)/)"
        r"|lib/Transforms/(Graph/|Tile/TileFusions)",
    ),
    "decision below distribute": (
        r"Decision::",
        r"(lib|include/qgemm)/(Scheduling|Transforms|Utils)/",
    ),
    "NVVM above the threads": (
        r"NVVM|Emission/",
        r"(?!(lib|include/qgemm)/(Analysis|Dialect|Recognition|Scheduling|Transforms|Utils)/)",
    ),
    "fork": (r"\bv?fork\(", r"(?!)"),
    "pointer in a location": (r"OpaqueLoc", r"(?!)"),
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


@pytest.fixture(scope="module")
def sources():
    """The text of each C++ file of the product, by its path."""
    if not (ROOT / "CMakeLists.txt").exists():
        pytest.skip("a release has no sources")
    found = {
        str(path.relative_to(ROOT)): path.read_text()
        for folder in ("include", "lib", "tools")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".cpp", ".h")
    }
    assert found
    return found


@pytest.mark.parametrize("rule", RULES)
def test_sources_follow_the_rule(sources, rule):
    assert [
        violation
        for name, text in sources.items()
        for violation in find_violations(rule, name, text)
    ] == []


@pytest.mark.parametrize(
    ("rule", "line"),
    [
        ("chip", 'if (chip.name == "sm_90a")'),
        ("activation", "Value buildSwiGLU();"),
        ("format or recipe", 'if (name == "modelopt")'),
        ("PTX", 'emit("cvt.rni.s32.f32 $0, $1;");'),
        ("atom trait", "if (op.getAtom() == Atom::Wgmma)"),
        ("schedule below the graph", "ScheduleAttr::of(kernel);"),
        ("decision below distribute", "peekDecision(kernel, Decision::Rows);"),
        ("NVVM above the threads", "NVVM::Barrier0Op::create(b);"),
        ("fork", "pid_t child = fork();"),
        ("pointer in a location", "op->setLoc(OpaqueLoc::get(&choice, loc));"),
    ],
)
def test_a_violation_is_found(rule, line):
    text = f"// {line}\n{line}\n"
    name = f"lib/{'Transforms/Async' if 'NVVM' in rule else 'Conversion'}/Pass.cpp"
    assert find_violations(rule, name, text) == [f"{name}:2: {line}"]


def find_library(path):
    # Embedders know these two headers by names that do not show their library.
    path = re.sub(r"^(lib|(include/)?qgemm)/", "", path)
    return {"Target/Chip.h": "Chips", "Pipeline.h": "Pipeline"}.get(path, path.split("/")[0])


def find_upward_includes(order, name, text):
    return [
        f"{name} includes {header}"
        for header in re.findall(r'#include "((?:qgemm|\.\.)/[^"]+)"', text)
        if header.startswith("..")
        or order.index(find_library(header)) > order.index(find_library(name))
    ]


def test_libraries_depend_one_way(sources):
    order = re.findall(r"add_subdirectory\((\w+)\)", (ROOT / "lib/CMakeLists.txt").read_text())
    assert set(order) == {path.name for path in (ROOT / "lib").iterdir() if path.is_dir()}
    assert [
        violation
        for name, text in sources.items()
        if name.startswith(("lib/", "include/qgemm/"))
        for violation in find_upward_includes(order, name, text)
    ] == []


def test_an_upward_include_is_found():
    text = '#include "qgemm/Target/Chip.h"\n#include "qgemm/Target/PTX.h"\n'
    assert find_upward_includes(["Chips", "Dialect", "Target"], "lib/Dialect/Ops.cpp", text) == [
        "lib/Dialect/Ops.cpp includes qgemm/Target/PTX.h"
    ]


def test_the_runtime_needs_neither_llvm_nor_cuda(tool, build_dir):
    library = build_dir / "lib/libqgemm_runtime.so"
    assert not re.search(r"lib(LLVM|MLIR|cuda|qgemm)", tool("ldd", library).stdout)
    assert not re.search(rb"N4llvm|N4mlir|LLVM ERROR", library.read_bytes())


@pytest.mark.parametrize("library", ["libqgemm.so", "libqgemm_runtime.so"])
def test_only_the_c_api_is_exported(tool, build_dir, library):
    symbols = tool("nm", "-Dj", "--defined-only", build_dir / "lib" / library).stdout.split()
    assert "qgemmModuleLaunch" in symbols
    assert [symbol for symbol in symbols if not symbol.startswith("qgemm")] == []
