"""Tensor stores, and the atomics with which blocks hand work to each other."""

import numpy as np
import pytest

import qgemm
from support.simulator_kernels import Kernel, TensorMap, constants, ptx

ROWS, COLUMNS = 40, 48
FENCE, SYNC = "fence.proxy.async;", "bar.sync 0;"
STORE = """@leader cp.async.bulk.tensor.2d.global.shared::cta.tile.bulk_group
  [map, {{{}, {}}}], [shared];"""
COMMIT, WAIT = "@leader cp.async.bulk.commit_group;", "@leader cp.async.bulk.wait_group.read {};"
# Each of 64 threads writes its number, plus 1000 for each earlier word of its own, to 16 bytes.
FILL = """mad.lo.u32 r0, thread, 16, shared; add.u32 r1, thread, 1000; add.u32 r2, thread, 2000;
  add.u32 r3, thread, 3000; st.shared.v4.b32 [r0], {thread, r1, r2, r3};"""
CLEAR = "".join(f"st.global.b32 [mine+{256 * n}], -1;" for n in range(ROWS * COLUMNS // 64))
OVERWRITE = "mad.lo.u32 r0, thread, 16, shared; st.shared.b32 [r0], 7;"


def make_kernel(body, swizzle=0):
    """The box has 8 rows of 32 words, and the map lacks the result's last rows and columns."""
    view = TensorMap([COLUMNS - 4, ROWS - 2], [4 * COLUMNS], [32, 8], swizzle, of_result=True)
    return Kernel(body, ROWS * COLUMNS, threads=64, shared_bytes=1024, tensor_map=view)


@pytest.mark.parametrize("swizzle", [0, 128])
@pytest.mark.parametrize(("column", "row"), [(4, 3), (32, 35), (48, 0)])
def test_a_box_is_cut_off_at_the_extents(device_backend, swizzle, column, row):
    body = f"""{ptx(CLEAR + FILL + FENCE + SYNC)} {constants("i32", x=column, y=row, zero=0)}
      %leads = llvm.icmp "eq" %thread, %zero : i32
      llvm.cond_br %leads, ^store, ^done
    ^store:
      nvvm.cp.async.bulk.tensor.global.shared.cta %map, %shared, box[%x, %y]
        : !llvm.ptr, !llvm.ptr<3>
      nvvm.cp.async.bulk.commit.group
      nvvm.cp.async.bulk.wait_group 0 {{read}}
      nvvm.cp.async.bulk.wait_group 0
      llvm.br ^done
    ^done:"""
    rows, chunks = np.indices((8, 8))
    writers = 8 * rows + (chunks ^ rows if swizzle else chunks)
    box = (writers[..., None] + 1000 * np.arange(4)).reshape(8, 32)
    expected = np.full((ROWS, COLUMNS), 2**32 - 1)
    part = expected[:-2, :-4][row : row + 8, column : column + 32]
    part[:] = box[: part.shape[0], : part.shape[1]]
    found = make_kernel(body, swizzle).run(backend=device_backend)
    np.testing.assert_array_equal(found.reshape(ROWS, COLUMNS), expected)


START = FILL + FENCE + SYNC + STORE.format(0, 0)
FAULTS = {
    "no fence": (FILL + SYNC + STORE.format(0, 0), "missing fence.proxy.async: a tensor store"),
    "no barrier": (FILL + FENCE + STORE.format(0, 0), "a tensor store reads"),
    "no wait": (START + COMMIT + SYNC + OVERWRITE, "missing wait: a store writes"),
    "no commit": (START + WAIT.format(0) + SYNC + OVERWRITE, "missing wait: a store writes"),
    "a wait for too few": (START + COMMIT + WAIT.format(1) + SYNC + OVERWRITE, "missing wait"),
    "no barrier after the wait": (
        START + COMMIT + SYNC + WAIT.format(0) + OVERWRITE,
        "missing wait",
    ),
    "an early exit": (START + COMMIT, "the block exits without having waited for a tensor store"),
    "a negative row": (FILL + FENCE + SYNC + STORE.format(0, -1), "coordinates of 0 or more"),
}


@pytest.mark.parametrize(("text", "message"), FAULTS.values(), ids=FAULTS)
def test_a_fault_around_a_store(text, message):
    with pytest.raises(qgemm.Error, match=message):
        make_kernel(ptx(text)).run()


def test_a_wait_may_leave_younger_groups():
    text = START + COMMIT + COMMIT + WAIT.format(1) + SYNC + OVERWRITE
    assert make_kernel(ptx(text)).run()[:5].tolist() == [0, 1000, 2000, 3000, 1]


def test_a_store_needs_a_map_of_writable_memory():
    kernel = make_kernel(ptx(START + COMMIT + WAIT.format(0)))
    kernel.tensor_map.of_result = False
    with pytest.raises(qgemm.Error, match="read-only memory"):
        kernel.run(np.zeros(ROWS * COLUMNS, np.uint32))


def test_blocks_count_in_a_word_that_starts_as_anything(device_backend):
    """The word counts as zero unless its high bits are a tag."""
    tag = 0x1234_5678_9ABC_DE00
    body = f"""{constants("i64", tag=tag, one=1, high=-256)}
      llvm.fence syncscope("device") acq_rel
      nvvm.memory.barrier <gpu>
      %seen = llvm.load %result atomic syncscope("device") acquire {{alignment = 8}}
        : !llvm.ptr -> i64
      llvm.br ^try(%seen : i64)
    ^try(%old: i64):
      %top = llvm.and %old, %high : i64
      %is_tagged = llvm.icmp "eq" %top, %tag : i64
      %base = llvm.select %is_tagged, %old, %tag : i1, i64
      %new = llvm.add %base, %one : i64
      %pair = llvm.cmpxchg %result, %old, %new syncscope("device") acq_rel monotonic
        : !llvm.ptr, i64
      %now = llvm.extractvalue %pair[0] : !llvm.struct<(i64, i1)>
      %won = llvm.extractvalue %pair[1] : !llvm.struct<(i64, i1)>
      llvm.cond_br %won, ^done, ^try(%now : i64)
    ^done:
      %four = llvm.load volatile %source {{alignment = 16}} : !llvm.ptr -> vector<2xi64>
      %second = llvm.extractelement %four[%one : i64] : vector<2xi64>
      %next = llvm.getelementptr %result[1] : (!llvm.ptr) -> !llvm.ptr, i64
      llvm.store %second, %next atomic syncscope("device") monotonic {{alignment = 8}}
        : i64, !llvm.ptr"""
    found = Kernel(body, words=4, threads=1, blocks=5).run(backend=device_backend)
    assert found.view(np.uint64).tolist() == [tag + 5, 3 << 32 | 2]
