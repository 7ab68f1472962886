"""The limits of docs/reference/limits.md: what is at one passes, and what is past it is refused."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import qgemm
from support.language_server import diagnose
from support.small_programs import copy

TOOLS = [["qgemm-opt"], ["qgemm-translate", "--emit-ptx"], ["qgemm-run"], ["qgemm-tune", "--list"]]
BRACKETS, OPERATORS = "256 levels of brackets", "1024 operators in an expression"
ALIAS = "2048 levels in an alias"


def attribute(value):
    return f"module attributes {{test.a = {value}}} {{}}"


def aliases(count, first, link, sigil="#"):
    links = (f"{sigil}a{n + 1} = {link.replace('$', f'{sigil}a{n}')}\n" for n in range(count))
    return f"{sigil}a0 = {first}\n{''.join(links)}{attribute(f'{sigil}a{count}')}"


def affine(expression):
    return attribute(f"affine_map<(d0, d1) -> ({expression})>")


# For each: text of a given depth, the deepest that passes, and the limit that it then meets.
NESTINGS = {
    "regions": (lambda n: "module {" * n + "}" * n, 256, BRACKETS),
    "arrays": (lambda n: attribute("[" * n + "]" * n), 255, BRACKETS),
    "types": (lambda n: attribute("tuple<" * n + ">" * n), 255, BRACKETS),
    "arrows": (lambda n: attribute("tuple<() -> " * n + "i1" + ">" * n), 254, BRACKETS),
    "strings": (lambda n: attribute('["]\\"]", // ]\n' * n + "1" + "]" * n), 255, BRACKETS),
    "parentheses": (lambda n: affine("(" * n + "d0" + ")" * n), 253, BRACKETS),
    "signs": (lambda n: affine("-" * n + "d0"), 1024, OPERATORS),
    "sums": (lambda n: affine("d0" + "+d1+d0" * (n // 2) + "+1" * (n % 2)), 1024, OPERATORS),
    "divisions": (lambda n: affine("d0" + " floordiv 3" * n), 1024, OPERATORS),
    "aliases": (lambda n: aliases(n, "1", "[$]"), 2048, ALIAS),
    "type aliases": (lambda n: aliases(n, "i1", "() ->\ntuple\n<$>", "!"), 2048, ALIAS),
    "locations": (lambda n: aliases(n, "loc(unknown)", 'loc(callsite($ at "f"))'), 1023, ALIAS),
}


def refusal(source, backend="eval"):
    with pytest.raises(qgemm.Error) as caught:
        qgemm.compile(source, "sm_90a", backend)
    return str(caught.value)


def assert_all_refuse(tool, path, message):
    pattern = rf"{re.escape(str(path))}(:\d+:\d+)?: error: expected {message}.*, but got more\n?"
    assert re.fullmatch(pattern, refusal(path))
    for command in TOOLS:
        process = tool(*command, path, check=False)
        assert process.returncode == 1
        assert re.fullmatch(pattern, process.stderr)


@pytest.mark.parametrize("kind", NESTINGS)
def test_nesting(tool, tmp_path, kind):
    write, most, limit = NESTINGS[kind]
    qgemm.compile(write(most), backend="eval")
    tool("qgemm-opt", input=write(most))
    assert f"error: expected at most {limit}" in refusal(write(most + 1))
    (tmp_path / "deep.mlir").write_text(write(100_000))
    assert_all_refuse(tool, tmp_path / "deep.mlir", f"at most {limit}")


def test_an_editor_is_told_and_can_go_on(tool):
    deep = "\n" + attribute("[" * 100_000)
    first, fixed, again = diagnose(tool, deep, copy("f32"), deep)
    assert fixed == []
    assert first == again
    assert BRACKETS in first[0]["message"]
    place = {"line": 1, "character": deep.index("[") - 1 + 255}
    assert first[0]["range"]["start"] == place
    assert refusal(deep).startswith(f"<source>:2:{place['character'] + 1}: error")


def test_aliases_that_double():
    assert "1073741824 bytes in an alias" in refusal(aliases(64, "1", "[$, $]"))


def test_length_is_not_depth():
    constraints = "affine_set<(d0) : (d0 <= 4, d0 >= 1)>, () -> i1, -1"
    qgemm.compile(attribute(f"[{', '.join([constraints] * 2000)}]"), backend="eval")
    shallow = "".join(f"#a{n} = [[1]]\n" for n in range(3000))
    qgemm.compile(shallow + "".join(copy("f32", name=f"f{n}") for n in range(3)), backend="eval")


@pytest.mark.parametrize(
    "text",
    [NESTINGS["regions"][0](129), NESTINGS["aliases"][0](2100)],
    ids=["regions", "attributes"],
)
def test_nesting_in_bytecode(tool, tmp_path, text):
    path = tmp_path / "deep.mlirbc"
    tool("mlir-opt-22", "--emit-bytecode", "-o", path, input=text)
    assert_all_refuse(tool, path, f"at most {BRACKETS}")


def test_file_size(tool, tmp_path):
    with open(tmp_path / "large.mlir", "wb") as file:
        file.truncate(2**30 + 1)
    assert_all_refuse(tool, tmp_path / "large.mlir", "a file of at most 1073741824 bytes")


def negations(count, kind="tensor<4xf32>", results=1):
    steps = "".join(f"%v{n + 1} = arith.subf %v0, %v{n} : {kind}\n" for n in range(count))
    kinds = ", ".join([kind] * results)
    returned = ", ".join([f"%v{count}"] * results)
    return f"func.func @f(%v0: {kind}) -> ({kinds}) {{\n{steps}return {returned} : {kinds}\n}}"


def test_ops_in_a_launch():
    assert len(qgemm.compile(negations(4096), backend="sim").plan["functions"][0]["launches"]) == 1
    assert refusal(negations(4097), "sim") == (
        "<source>:4098:10: error: expected at most 4096 ops in the launch that computes this "
        "value, but got 4097"
    )


def test_ops_in_a_function():
    assert "at most 131072 ops in a function, but got 131073" in refusal(negations(131073), "sim")


def test_results():
    assert "expected at most 128 results, but got 129" in refusal(negations(1, results=129), "sim")


def test_ranks():
    x = np.ones([2] * 8, np.float32)
    assert (qgemm.compile(negations(2, f"tensor<{'2x' * 8}f32>"), backend="sim")(x) == x).all()
    assert refusal(negations(1, f"tensor<{'2x' * 9}f32>"), "sim") == (
        "<source>:1:1: error: expected at most 8 dimensions in an argument or result, but got 9"
    )
    inner = negations(1).replace("{\n", f"{{\n%e = tensor.empty() : tensor<{'1x' * 33}f32>\n")
    assert "2:6: error: expected at most 32 dimensions in a tensor" in refusal(inner, "sim")


def test_extents():
    most = 2**31 - 2**20
    assert qgemm.compile(negations(1, f"tensor<{most}xf32>"), backend="sim").plan
    for shape in (most + 1, f"{2**16}x{2**16}x2", f"{2**30}x{2**19}"):
        assert f"at most {most} rows" in refusal(negations(1, f"tensor<{shape}xf32>"), "sim")


def test_the_benchmark_runs(tool):
    script = Path(__file__).parents[3] / "benchmarks/compile_time.py"
    if not script.exists():
        pytest.skip("no benchmarks")
    flags = "--repeats=1", "--no-ptxas", "--usual-only"
    rows = [line.split() for line in tool(sys.executable, script, *flags).stdout.splitlines()[1:]]
    assert len(rows) == 8
    assert all(float(row[3]) > 0 for row in rows)
