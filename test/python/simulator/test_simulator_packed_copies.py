"""Tensor maps that pad codes of 4 and 6 bits, by the rules of the driver's header."""

import numpy as np
import pytest

import qgemm
from support.simulator_kernels import Kernel, TensorMap, ptx, tensor_copy, wait

ROWS, BARRIER = 8, "shared+1024"
SOURCE = np.random.default_rng(0).integers(0, 256, (ROWS, 192), np.uint8)


def copy_box(view, start=(0, 0), announced=None):
    """Each thread's 32 bytes of shared memory, after one box has arrived."""
    reads = "".join(
        f"ld.shared.b32 r1, [r0+{4 * word}]; st.global.b32 [mine+{128 * word}], r1;"
        for word in range(8)
    )
    body = f"""@leader mbarrier.init.shared.b64 [{BARRIER}], 1;
      @leader mbarrier.arrive.expect_tx.shared.b64 _, [{BARRIER}],
        {announced or ROWS * 16 * view.packed};
      {tensor_copy("shared", list(start), BARRIER)} bar.sync 0; {wait(BARRIER, 0)}
      mad.lo.u32 r0, thread, 32, shared; {reads}"""
    kernel = Kernel(ptx(body), words=256, shared_bytes=1032, tensor_map=view)
    words = kernel.run(SOURCE, chip="sm_100a").reshape(8, 32)
    return np.ascontiguousarray(words.T).view(np.uint8).reshape(ROWS, 8, 16)


def describe(bits, **changes):
    fields = {"extents": [256, ROWS - 1], "strides": [192], "box": [128, ROWS], "swizzle": 128}
    return TensorMap(**fields | changes, packed=bits)


@pytest.mark.parametrize("bits", [4, 6])
def test_each_16_codes_start_16_bytes(bits):
    chunks, rows = copy_box(describe(bits), start=(128, 0)), np.arange(ROWS)[:, None]
    expected = SOURCE[:, 16 * bits : 32 * bits].reshape(ROWS, 8, -1) * (rows[..., None] < ROWS - 1)
    np.testing.assert_array_equal(chunks[rows, np.arange(8) ^ rows, : 2 * bits], expected)


@pytest.mark.parametrize(
    ("view", "options", "expected"),
    [
        (describe(4), {"announced": ROWS * 128}, "deadlock"),
        (describe(6), {"start": (64, 0)}, "starts at a multiple of 128 packed codes, but got 64"),
        (describe(4, extents=[192, 4]), {}, "a multiple of 128 packed codes, but got 192"),
        (describe(4, strides=[144]), {}, "multiples of 32 bytes below 2^40, but got 144"),
        (describe(4, box=[64, ROWS]), {}, "128 packed codes, but got 64"),
        (describe(6, extents=[384, ROWS]), {}, "1632 bytes of its tensor map, but got 1536"),
        (describe(5), {}, "4 or 6, in elements of one byte, but got 5"),
    ],
)
def test_what_the_hardware_does_not_take(view, options, expected):
    with pytest.raises(qgemm.Error) as error:
        copy_box(view, **options)
    assert expected in str(error.value)
