"""Linalg ops whose maps stride, roll, repeat or have constants, and tensors without elements."""

import itertools

import numpy as np
import pytest

import qgemm
from support.odd_maps import Nest, spell_type

ROWS = 5
# The op, the shapes of its inputs, and that of its result.
CASES = {
    "strided sum": (Nest((4, 16), ("i * 2, j",), "i", "addf"), [(8, 16)], (4,)),
    "strided maximum": (Nest((4, 6), ("i, j * 3 + 1",), "i", "maximumf"), [(4, 17)], (4,)),
    "rolled weights": (
        Nest((4, 16, 16), ("i, k", "(j + 3) mod 16, k"), "i, j", "addf"),
        [(4, 16), (16, 16)],
        (4, 16),
    ),
    "rolled depth": (
        Nest((None, 8, 16), ("i, k", "j, (5 - k) mod 16"), "i, j", "addf"),
        [(None, 16), (8, 16)],
        (None, 8),
    ),
    "window": (Nest((6, 3), ("i + j", "j"), "i", "addf"), [(8,), (3,)], (6,)),
    "kept dimension": (Nest((None, 16), ("i, j",), "i, 0", "addf"), [(None, 16)], (None, 1)),
    "one column": (Nest((None, 16), ("i, j",), "i, 2", "minimumf"), [(None, 16)], (None, 4)),
    "one element": (Nest((3, 4), ("i, j",), "1, 2", "addf"), [(3, 4)], (2, 3)),
    "product in a slice": (
        Nest((4, 8, 16), ("i, k", "j, k"), "i, 1, j", "addf"),
        [(4, 16), (8, 16)],
        (4, 2, 8),
    ),
    "copy to a slice": (Nest((4, 8), ("i, j",), "0, j, i"), [(4, 8)], (2, 8, 4)),
    "diagonal": (Nest((None,), ("i",), "i, i"), [(None,)], (None, None)),
    "strided result": (Nest((4, 8), ("i, j",), "9 - i * 2, j * 3"), [(4, 8)], (11, 22)),
    "rolled result": (Nest((4, 8), ("i, j",), "i, (j + 3) mod 8"), [(4, 8)], (4, 8)),
    "unit loop": (Nest((1, 8), ("i, j",), "j"), [(1, 8)], (8,)),
    "no points": (Nest((0, 8), ("i, j",), "(i + 1) mod 3, j"), [(0, 8)], (3, 8)),
}


def write(nest, shapes, result):
    inputs = [(f"%a{n}", shape) for n, shape in enumerate([*shapes, *nest.list_carriers()])]
    operands = [*inputs, ("%init", result)]
    signature = ", ".join(f"{name}: {spell_type(shape)}" for name, shape in operands)
    text = f"""func.func @f({signature}) -> {spell_type(result)} {{
      %y = {nest.text(inputs, operands[-1])}
      return %y : {spell_type(result)}
    }}"""
    random = np.random.default_rng(0)
    shapes = ([ROWS if n is None else n for n in shape] for _, shape in operands)
    return text, [np.float32(random.integers(-9, 10, shape)) for shape in shapes]


@pytest.mark.parametrize(("nest", "shapes", "result"), CASES.values(), ids=CASES)
def test_it_is_computed(backend, nest, shapes, result):
    text, arguments = write(nest, shapes, result)
    expected = nest.apply(arguments[: len(shapes)], arguments[-1], ROWS)
    np.testing.assert_array_equal(qgemm.compile(text, backend=backend)(*arguments), expected)


@pytest.mark.parametrize(
    ("nest", "shapes", "result", "message"),
    [
        (Nest((8,), ("(i + 3) mod 9",), "i"), [(8,)], (8,), "at most 8 elements, but got 9"),
        (Nest((8,), ("(i + 3) mod 9 - 1",), "i"), [(8,)], (8,), "provably stay inside"),
        (Nest((8,), ("i",), "i floordiv 2"), [(8,)], (4,), "expected each parallel loop d to"),
        (Nest((4, 8), ("i, j",), "j"), [(4, 8)], (8,), "expected each parallel loop d to"),
    ],
)
def test_it_is_refused(nest, shapes, result, message):
    with pytest.raises(qgemm.Error, match=f"<source>:2:12: error: .*{message}"):
        qgemm.compile(write(nest, shapes, result)[0], backend="sim")


def test_a_roll_gives_a_dynamic_extent_its_size():
    text, _ = write(Nest((8,), ("i - (i + 3) floordiv 8 * 8 + 3",), "i"), [(None,)], (8,))
    x = np.arange(8, dtype=np.float32)
    np.testing.assert_array_equal(qgemm.compile(text, backend="sim")(x, x), np.roll(x, -3))


@pytest.mark.parametrize("shape", [(4, 0), (0, 0), (0, 4)])
def test_quantizing_nothing_by_columns(backend, shape):
    q = qgemm.quantize(np.ones(shape, np.float32), "int8_column", backend=backend)
    assert (q.data.shape, q.scales.shape) == (shape, (1, shape[1]))
    assert np.isfinite(q.scales).all()


@pytest.mark.parametrize("shape", [(None, 0), (0, None), (40000, 0), (0, 40000), (None, 0, 3)])
def test_every_reduction_of_nothing(shape):
    blocks = list(itertools.product([1, 128, None], repeat=len(shape)))[:: len(shape) - 1]

    def reduce(extents, block):
        return [n and -(-n // size) if size else 1 for n, size in zip(extents, block, strict=True)]

    types = [spell_type(reduce(shape, block)) for block in blocks]
    lines = [
        f"%y{n} = qgemm.block_reduce maximum %x [{', '.join(str(size or 'all') for size in block)}]"
        f" : {spell_type(shape)} -> {types[n]}\n"
        for n, block in enumerate(blocks)
    ]
    text = f"""func.func @f(%x: {spell_type(shape)}) -> ({", ".join(types)}) {{ {"".join(lines)}
      return {", ".join(f"%y{n}" for n in range(len(blocks)))} : {", ".join(types)}
    }}"""
    x = np.ones([ROWS if n is None else n for n in shape], np.float32)
    for found, block in zip(qgemm.compile(text, backend="sim")(x), blocks, strict=True):
        np.testing.assert_array_equal(
            found, np.full(reduce(x.shape, block), -np.inf, np.float32), strict=True
        )


PRODUCT = """%c = qgemm.matmul %x, %w : tensor<?x64xf16>, tensor<2x64xf16> -> tensor<?x2xf32>"""
# The launch has 32 columns, of which each element of the product would cover 16.
COARSE = {
    "stored": (
        """%r = qgemm.block_reduce add %z [1, 16] : tensor<?x32xf32> -> tensor<?x2xf32>
        %y = arith.addf %r, %c : tensor<?x2xf32>""",
        2,
        lambda c, z: z.reshape(-1, 2, 16).sum(2) + c,
    ),
    "reduced": (
        """%r = qgemm.block_reduce add %c [1, all] : tensor<?x2xf32> -> tensor<?x1xf32>
        %zero = arith.constant 0 : index
        %m = tensor.dim %x, %zero : tensor<?x64xf16>
        %b = qgemm.block_broadcast %r [1, all] sizes(%m) : tensor<?x1xf32> -> tensor<?x32xf32>
        %y = arith.addf %b, %z : tensor<?x32xf32>""",
        32,
        lambda c, z: c.sum(1, keepdims=True) + z,
    ),
}


@pytest.mark.parametrize(("body", "columns", "reference"), COARSE.values(), ids=COARSE)
def test_a_product_that_is_narrower_than_its_launch(device_backend, body, columns, reference):
    text = f"""func.func @f(%x: tensor<?x64xf16>, %w: tensor<2x64xf16>, %z: tensor<?x32xf32>)
        -> tensor<?x{columns}xf32> attributes {{qgemm.dispatch = array<i64: 8>}} {{
      {PRODUCT} {body}
      return %y : tensor<?x{columns}xf32>
    }}"""
    x, w, z = (np.random.default_rng(0).integers(-4, 5, n) for n in [(5, 64), (2, 64), (5, 32)])
    found = qgemm.compile(text, backend=device_backend)(np.float16(x), np.float16(w), np.float32(z))
    np.testing.assert_array_equal(found, reference(x @ w.T, z))
