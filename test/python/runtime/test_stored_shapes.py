"""qgemmGetStoredShape, through which callers learn how the dialect stores a tensor."""

import ctypes

import pytest

import qgemm


def get_stored_shape(shape, block=None, order=None, per_word=1):
    """The shape, or the error's message."""
    library, extents = ctypes.CDLL(str(qgemm.library_path())), ctypes.c_int64 * len(shape)
    library.qgemmGetStoredShape.restype = ctypes.c_void_p
    library.qgemmErrorGetMessage.restype = ctypes.c_char_p
    stored, rank, word = extents(), ctypes.c_size_t(len(shape)), ctypes.c_int64(per_word)
    given = extents(*shape), block and extents(*block), order and order.encode()
    if error := library.qgemmGetStoredShape(rank, *given, word, stored):
        return library.qgemmErrorGetMessage(ctypes.c_void_p(error)).decode()
    return tuple(stored)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (((3, 130, 33), (1, 128, 0)), (3, 2, 1)),
        (((130, 80), (1, 16), "tiled_128x4"), (256, 8)),
        (((-1, 300), (1, 128), "transposed"), (3, -1)),
        (((5, 33), None, "pairs_v1_4bit", 2), (5, 32)),
        (((0, 7), None, "[row(?, 1), col(?, 8), col(8, 1)]", 8), (0, 1)),
        (((),), ()),
    ],
)
def test_a_shape(arguments, expected):
    assert get_stored_shape(*arguments) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((4, 4), (1, -2)), "expected block extents from 1 to"),
        (((4, 4), None, "diagonal"), "but got 'diagonal'"),
        (((4,), None, "transposed"), "expected a matrix for an order, but got rank 1"),
        (((4, 1 << 40), None, "transposed"), "rows and columns, but got 4x1099511627776"),
        (((4, 4), None, None, 0), "expected 1 or more elements in a word, but got 0"),
    ],
)
def test_a_refusal(arguments, message):
    assert message in get_stored_shape(*arguments)
