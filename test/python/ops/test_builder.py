"""qgemm.ir is the only writer of MLIR in the package."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

import qgemm
from qgemm import ir

PACKAGE = Path(qgemm.__file__).parent
MLIR = re.compile(
    r"\b(arith|math|linalg|func)\.[a-z]|\btensor(<|\.(dim|empty|splat|\w+_(shape|slice)))"
    r"|#qgemm\.|affine_map|fastmath<|floordiv|\^bb|(^|[ (])%[a-z]\w"
    r"|\bqgemm\.(dispatch|convert|matmul|pack|unpack|take|scatter|per_group|block_reduce)\b"
)


def find_mlir(source):
    """The strings that look like MLIR, docstrings apart."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    strings = [n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings]
    return [text for text in strings if isinstance(text, str) and MLIR.search(text)]


def test_no_other_module_has_mlir_text():
    found = {
        path.relative_to(PACKAGE): find_mlir(path.read_text()) for path in PACKAGE.rglob("*.py")
    }
    assert any(texts for path, texts in found.items() if path.parts[0] == "ir")
    assert {path: texts for path, texts in found.items() if texts and path.parts[0] != "ir"} == {}


def test_no_other_module_hands_text_to_the_builder():
    users = [path for path in PACKAGE.rglob("*.py") if ".emit(" in path.read_text()]
    assert {path.parent.name for path in users} == {"ir"}


@pytest.mark.parametrize(
    "line", ['f"tensor<{n}xf32>"', '"arith.addf"', 'f"{a} = qgemm.convert {b}"', '"%sums"']
)
def test_planted_text_is_found(line):
    assert find_mlir(f"text = {line}")


def test_several_dynamic_extents_and_their_product(backend):
    builder, (m, n), (i, j) = ir.Builder(), (ir.Dynamic((name,)) for name in "mn"), ir.loops(2)
    a, b = (builder.argument(ir.F32, (extent,), "x") for extent in (m, n))
    outer = builder.generic((m, n), [(a, (i,)), (b, (j,))], lambda x, y: x * y + 1)
    steps = builder.generic(
        (2 * m * n,), [], lambda at: at.cast(ir.TYPES["int32"]), takes_loops=True
    )
    function = qgemm.compile(builder.finish("f", [outer, steps]), backend=backend)
    x, y = np.float32([1, 2, 3]), np.float32([4, 5])
    found = function(x, y)
    np.testing.assert_array_equal(found[0], np.outer(x, y) + 1)
    np.testing.assert_array_equal(found[1], np.arange(12))


def test_an_error_names_the_place_whatever_it_holds():
    builder = ir.Builder()
    a, b = (builder.argument(ir.F32, (2, k)) for k in (3, 4))
    builder.place = 'the "last" \\ step  // }'
    with pytest.raises(qgemm.Error, match=re.escape(builder.place)):
        qgemm.compile(builder.finish("f", [builder.matmul(a, b)]), backend="eval")
