"""Each fault that the simulator reports. Where it can, a test also runs the repaired kernel."""

import numpy as np
import pytest

import qgemm
from support.simulator_kernels import (
    CLUSTER_SYNC,
    Kernel,
    TensorMap,
    descriptor,
    ptx,
    tensor_copy,
    wait,
)

TILE = TensorMap(extents=[32, 32], strides=[128], box=[32, 32], swizzle=128)
TILE_BYTES = 4096
BARRIER = "shared+8192"
INITIALIZE = f"@leader mbarrier.init.shared.b64 [{BARRIER}], 1;"
EXPECT = f"@leader mbarrier.arrive.expect_tx.shared.b64 _, [{BARRIER}], {{}};"
COPY = tensor_copy("shared", [0, 0], BARRIER)
READ_WORD = "mad.lo.u32 r0, thread, 4, shared; ld.shared.b32 r0, [r0]; st.global.b32 [mine], r0;"


def run(text, **launch):
    return Kernel(ptx(text), **{"shared_bytes": 8200, **launch}).run()


def fault(text, **launch):
    with pytest.raises(qgemm.Error) as error:
        run(text, **launch)
    return str(error.value)


def test_only_junk_may_be_read_before_it_is_written():
    mark = "// simulator: junk [shared], {};\n"
    assert set(run(mark.format(128) + READ_WORD).view(np.uint8).flat[:128]) == {0x7F}
    assert "reads unwritten shared memory at address 0x470" in fault(mark.format(112) + READ_WORD)


def test_report_names_kernel_block_thread_and_address():
    report = fault("st.global.b32 [mine], 0;", words=69, blocks=3)
    assert report.endswith(
        "error: kernel 'probe': block (2, 0, 0), thread (5, 0, 0): out of bounds: a write of"
        " 4 bytes at offset 276 of result 0, which has 276 bytes (in 'st.global.b32')"
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ld.global.b32 r0, [source+4096];", "out of bounds: a read of 4 bytes at offset 4096 of"),
        ("ld.global.b8 r0, [source+-1];", "out of bounds: a read of 1 bytes at offset -1 of"),
        ("ld.b32 r0, [map];", "out of bounds: a read of 4 bytes at address 0x0"),
        ("ld.global.v2.b32 {r0, r1}, [source+4];", "misaligned, expected a multiple of 8: a read"),
        ("st.global.b32 [source], 0;", "read-only memory: a write of 4 bytes at offset 0 of arg"),
        ("st.shared.b32 [shared+8200], 0;", "out of bounds: a store of 4 bytes at shared address"),
        ("st.shared.b32 [shared+-4], 0;", "out of bounds: a store of 4 bytes at shared address"),
        ("st.shared.b32 [shared+2], 0;", "misaligned: shared address 0x402 is not a multiple of 4"),
        (
            "st.shared.b16 [shared], 0; ld.shared.b32 r0, [shared];",
            "a load reads unwritten shared memory at address 0x402",
        ),
        (
            "mapa.shared::cluster.u32 r0, shared, 1; st.shared::cluster.b32 [r0], 0;",
            "shared address 0x1000400 is outside the cluster",
        ),
        ("mbarrier.arrive.shared.b64 _, [shared];", "no initialized mbarrier at shared address"),
        ("mbarrier.init.shared.b64 [shared], 0;", "expected a count from 1 to 1048575, but got 0"),
        (
            f"{INITIALIZE} mbarrier.arrive.shared.b64 _, [{BARRIER}], 2;",
            "too many arrivals: the mbarrier at shared address 0x2400 expects 1 more in phase 0",
        ),
        (
            f"{INITIALIZE} st.shared.b8 [{BARRIER}], 0; {wait(BARRIER)}",
            "no initialized mbarrier at shared address 0x2400",
        ),
        ("bar.sync 16;", "expected a barrier below 16, but got 16"),
        ("bar.sync 1, 48;", "expected a positive multiple of 32 threads at barrier 1, but got 48"),
        ("bar.warp.sync 2;", "the member mask 0x2 leaves out the lane itself"),
        ("@!leader shfl.sync.idx.b32 r0, r0, 0, 31, -2;", "reads lane 0, which has exited or is"),
        ("barrier.cluster.wait;", "waits at the cluster barrier without having arrived"),
        ("setmaxnreg.dec.sync.aligned.u32 20;", "expected a multiple of 8 from 24 to 256"),
        (
            "mad.lo.u32 r0, thread, 24, shared; st.shared.v2.b64 [shared], {0, 0};"
            "bar.sync 0; ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r1}, [r0];",
            "thread (1, 0, 0): misaligned: shared address 0x418 is not a multiple of 16",
        ),
        (
            "@!leader ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r1}, [shared];",
            "expected all 32 lanes to run this instruction, but got the lanes in mask 0xfffffffe",
        ),
        (
            "cp.async.bulk.prefetch.tensor.1d.L2.global [source, {0}];",
            "expected the address of a tensor map",
        ),
        ("trap;", "thread (0, 0, 0): the kernel aborts"),
    ],
)
def test_bad_instruction(text, expected):
    assert expected in fault(text)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            "llvm.store %wide, %at {alignment = 4} : vector<4xi32>, !llvm.ptr",
            "thread (29, 0, 0): out of bounds: a write of 16 bytes at offset 116 of result 0",
        ),
        ("llvm.store %wide, %at : vector<4xi32>, !llvm.ptr", "thread (1, 0, 0): misaligned"),
        (
            """%x = llvm.load %shared : !llvm.ptr<3> -> i32
            llvm.store %x, %at : i32, !llvm.ptr""",
            "a load reads unwritten shared memory at address 0x400",
        ),
        (
            """%x = llvm.sdiv %threads, %thread : i32
            llvm.store %x, %at : i32, !llvm.ptr""",
            "thread (0, 0, 0): integer division by zero",
        ),
        (
            """%size = llvm.mlir.constant(8 : i32) : i32
            %local = llvm.alloca %size x i32 : (i32) -> !llvm.ptr
            %word = llvm.getelementptr %local[%thread] : (!llvm.ptr, i32) -> !llvm.ptr, i32
            llvm.store volatile %thread, %word : i32, !llvm.ptr""",
            "thread (8, 0, 0): out of bounds",
        ),
    ],
)
def test_bad_llvm_operation(body, expected):
    prelude = """%wide = llvm.mlir.constant(dense<1> : vector<4xi32>) : vector<4xi32>
      %at = llvm.getelementptr %result[%thread] : (!llvm.ptr, i32) -> !llvm.ptr, i32
    """
    with pytest.raises(qgemm.Error) as error:
        Kernel(prelude + body, shared_bytes=16).run()
    assert expected in str(error.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("brkpt;", "kernel 'probe': the simulator does not model the instruction 'brkpt'"),
        (
            "add.sat.s32 r0, r1, r2;",
            "does not model the instruction 'add.sat.s32': unexpected .sat",
        ),
        ("add.s32 r0, r1;", "'add.s32': expected more than 2 operands"),
        ("add.s32 r0, r1, r2, r3;", "'add.s32': expected 3 operands, but got 4"),
        ("cvt.s32.f32 r0, r1;", "'cvt.s32.f32': expected one of .rni, .rzi, .rmi, .rpi"),
        ("mov.u32 r0, %clock;", "cannot read the PTX statement 'mov.u32 r0, %clock'"),
        ("ld.b32 r0, [source;", "cannot read the PTX statement 'ld.b32 r0, [source'"),
        ("bra nowhere;", "branches to the unknown label 'nowhere'"),
    ],
)
def test_unknown_ptx_is_named(text, expected):
    assert expected in fault(text)


def test_unknown_intrinsic_is_named():
    body = "%t = nvvm.read.ptx.sreg.clock : i32\nllvm.store %t, %result : i32, !llvm.ptr"
    with pytest.raises(qgemm.Error, match=r"mov\.b32 \$0, %clock"):
        Kernel(body).run()
    with pytest.raises(qgemm.Error, match=r"does not model 'llvm\.nvvm\.isspacep\.global'"):
        Kernel(
            '%g = llvm.call_intrinsic "llvm.nvvm.isspacep.global"(%result) : (!llvm.ptr) -> i1\n'
            "llvm.store %g, %result : i1, !llvm.ptr"
        ).run()


def test_function_runs_again_after_a_fault():
    text = """ld.global.b32 r0, [source]; bar.sync 0; mad.wide.u32 d0, r0, 4, mine;
      st.global.b32 [d0], thread;"""
    offsets = np.arange(2, dtype=np.uint32)
    function = qgemm.compile(Kernel(ptx(text)).text(offsets[:1]), "sm_90a", "sim")
    with pytest.raises(qgemm.Error, match="out of bounds"):
        function(offsets[1:])
    assert function(offsets[:1]).tolist() == list(range(32))


@pytest.mark.parametrize(
    ("distance", "barrier"), [(32, "bar.sync 0;"), (32, CLUSTER_SYNC), (1, "bar.warp.sync -1;")]
)
def test_race_between_threads(distance, barrier):
    """The late store comes after the load in this run, and the values would be right."""
    text = f"""mad.lo.u32 r0, thread, 4, shared; st.shared.b32 [r0], thread; bar.sync 0;
      xor.b32 r1, thread, {distance}; mad.lo.u32 r1, r1, 4, shared; ld.shared.b32 r1, [r1];
      st.global.b32 [mine], r1; {{}} st.shared.b32 [r0], thread;"""
    launch = dict(threads=64, words=64)
    assert run(text.format(barrier), **launch).tolist() == [i ^ distance for i in range(64)]
    assert "data race: a " in fault(text.format(""), **launch)


def test_threads_may_store_the_same_value():
    text = "st.shared.b32 [shared], {}; bar.sync 0; ld.shared.b32 r0, [shared]; st.b32 [mine], r0;"
    assert run(text.format(7), threads=64, words=64).tolist() == [7] * 64
    assert (
        "thread (1, 0, 0): data race: a store writes shared address 0x400, which a store by"
        " block (0, 0, 0), thread (0, 0, 0) may still be writing"
    ) in fault(text.format("thread"))


def test_mbarrier_is_used_before_its_initialization_is_known():
    text = f"{INITIALIZE} {{}} {wait(BARRIER, 1)} st.b32 [mine], 1;"
    assert run(text.format("bar.sync 0;"), threads=64, words=64).all()
    assert "which an mbarrier.init by block (0, 0, 0)" in fault(text.format(""), threads=64)


def test_tensor_copy_is_read_without_a_wait():
    start = f"{INITIALIZE} {EXPECT.format(TILE_BYTES)} {COPY} bar.sync 0;"
    assert run(start + wait(BARRIER) + READ_WORD, tensor_map=TILE).tolist() == list(range(32))
    assert (
        "missing wait: a load reads shared address 0x47c, which a tensor copy by"
        " block (0, 0, 0), thread (0, 0, 0) may still be writing"
    ) in fault(start + READ_WORD, tensor_map=TILE)


def test_too_few_bytes_are_expected():
    second = tensor_copy(f"shared+{TILE_BYTES}", [0, 0], BARRIER)
    text = f"""{INITIALIZE} {EXPECT} {COPY} {second} bar.sync 0; {wait(BARRIER)}
      ld.shared.b32 r0, [shared+{TILE_BYTES + 8}]; st.b32 [mine], r0;"""
    assert (run(text.replace("{}", str(2 * TILE_BYTES)), tensor_map=TILE) == 2).all()
    assert "missing wait" in fault(text.replace("{}", str(TILE_BYTES)), tensor_map=TILE)


def test_thread_copy_is_read_without_a_wait():
    text = f"""mad.lo.u32 r0, thread, 4, shared; mad.wide.u32 d0, thread, 4, source;
      cp.async.ca.shared.global [r0], [d0], 4; cp.async.commit_group;
      cp.async.wait_group {{}}; {READ_WORD}"""
    assert run(text.format(0)).tolist() == list(range(32))
    assert "missing wait: a load reads shared address 0x400, which a cp.async" in fault(
        text.format(1)
    )


def test_deadlock_says_who_waits_for_what():
    text = f"""{INITIALIZE} {EXPECT.format(TILE_BYTES + 16)} {COPY} bar.sync 0;
      setp.ge.u32 p0, thread, 96; @p0 bra end; setp.ge.u32 p0, thread, 32; @p0 bar.sync 3, 96;
      {wait(BARRIER)} end:"""
    assert fault(text, threads=128, tensor_map=TILE).splitlines()[-3:] == [
        "  block (0, 0, 0), threads 0 to 31 wait for phase 0 of the mbarrier at shared address"
        " 0x2400, which lacks 0 of 1 arrivals and 16 bytes"
        " (in 'mbarrier.try_wait.parity.shared.b64')",
        "  block (0, 0, 0), threads 32 to 95 wait at barrier 3, which 64 of 96 threads have"
        " reached (in 'bar.sync')",
        "  block (0, 0, 0), threads 96 to 127 exited",
    ]


def test_deadlock_within_a_warp():
    report = fault("@leader bar.sync 0; shfl.sync.bfly.b32 r0, r0, 1, 31, -1;")
    assert "thread 0 waits for the other lanes in mask 0xffffffff (in 'bar.sync')" in report
    assert "threads 1 to 31 wait for the other lanes" in report


def test_registers_that_nobody_gives_up():
    text = """setp.lt.u32 p0, thread, 128; @p0 setmaxnreg.dec.sync.aligned.u32 {};
      @!p0 setmaxnreg.inc.sync.aligned.u32 232; bar.sync 0; st.b32 [mine], 1;"""
    assert (run(text.format(40), threads=384, words=384) == 1).all()
    assert "for 232 registers each" in fault(text.format(48), threads=384, words=384)


def test_exited_threads_are_not_waited_for():
    text = f"st.b32 [mine], 1; setp.lt.u32 p0, thread, 40; @!p0 bra end; bar.sync 0; {CLUSTER_SYNC}"
    assert (run(text + "end:", threads=96, words=192, blocks=2, cluster=2) == 1).all()


def test_endless_loop(monkeypatch):
    monkeypatch.setenv("QGEMM_SIM_TIME_LIMIT", "0.05")
    assert "still in a loop after 0.05 s" in fault("again: bra again;")
    with pytest.raises(qgemm.Error, match="still in a loop"):
        Kernel(f"llvm.br ^again\n^again:\n{ptx('')} llvm.br ^again\n^end:").run()
    monkeypatch.setenv("QGEMM_SIM_TIME_LIMIT", "soon")
    assert "seconds in QGEMM_SIM_TIME_LIMIT, but got 'soon'" in fault("")


@pytest.mark.parametrize("sender", [0, 1])
@pytest.mark.parametrize("is_copy", [False, True])
def test_block_exits_while_another_signals_it(sender, is_copy):
    """It is found whether the receiver happens to exit first or last."""
    receiver = 1 - sender
    arrive = f"""mapa.shared::cluster.u32 r0, shared, {receiver};
      @leader mbarrier.arrive.shared::cluster.b64 _, [r0+8192];"""
    signal = tensor_copy("shared", [0, 0], BARRIER, 1 << receiver) if is_copy else arrive
    text = f"""{INITIALIZE} {EXPECT.format(TILE_BYTES) if is_copy else ""} {CLUSTER_SYNC}
      st.b32 [mine], 1; setp.eq.u32 p0, block, {sender}; @p0 bra send; WAIT bra end;
      send: {signal} end:"""
    launch = dict(threads=1, blocks=2, cluster=2, words=2, tensor_map=TILE)
    assert (run(text.replace("WAIT", wait(BARRIER)), **launch) == 1).all()
    report = fault(text.replace("WAIT", ""), **launch)
    assert ("exits without having waited for" if sender else "which has exited") in report


def test_dependent_launch_touches_memory_too_early():
    assert (run("griddepcontrol.wait; st.b32 [mine], 1;", dependent=True) == 1).all()
    assert "missing griddepcontrol.wait" in fault("st.b32 [mine], 1;", dependent=True)


@pytest.mark.parametrize(
    ("copy", "expected"),
    [
        (tensor_copy("shared+64", [0, 0], BARRIER), "0x440 is not a multiple of 128"),
        (tensor_copy("shared", [1, 0], BARRIER), "a multiple of 16 bytes in its row, but got 4"),
        (tensor_copy("shared", [0], BARRIER), "expected a tensor map of rank 1, but got rank 2"),
        (tensor_copy("shared", [0, 0], BARRIER, 3), "within a cluster of 1, but got 0x3"),
        (tensor_copy("shared+8320", [0, 0], BARRIER), "out of bounds: a tensor copy"),
        (COPY.replace("[map", "[source"), "expected the address of a tensor map"),
    ],
)
def test_bad_tensor_copy(copy, expected):
    assert expected in fault(INITIALIZE + copy, tensor_map=TILE)


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (TensorMap([30, 4], [120], [4, 4]), "strides that are multiples of 16"),
        (TensorMap([32, 4], [128], [2, 4]), "a multiple of 16 bytes"),
        (TensorMap([32, 4], [128], [32, 4], 64), "swizzle"),
        (TensorMap([32, 4], [128], [4, 257]), "from 1 to 256, but got 257"),
        (TensorMap([32, 33], [128], [32, 33]), "4224 bytes of its tensor map, but got 4096"),
    ],
)
def test_bad_tensor_map(view, expected):
    """The runtime, which prepares the launch, finds some of these first."""
    assert expected in fault(INITIALIZE + COPY, tensor_map=view)


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        (dict(attributes=", nvvm.maxntid = array<i32: 16>"), "at most 16 threads in a block"),
        (dict(attributes=", nvvm.reqntid = array<i32: 64>"), "kernel's block of (64, 1, 1)"),
        (dict(attributes=", nvvm.cluster_dim = array<i32: 2>"), "kernel's cluster of (2, 1, 1)"),
        (dict(blocks=3, cluster=2), "a multiple of 2"),
        (dict(shared_bytes=1 << 20), "bytes of shared memory, but got 1048576"),
    ],
)
def test_launch_that_the_driver_would_refuse(launch, expected):
    assert expected in fault("", **launch)


def test_plan_and_kernel_disagree():
    source = np.zeros(4, np.uint32)
    text = Kernel("").text(source).replace("%result: !llvm.ptr", "%result: i32")
    with pytest.raises(qgemm.Error, match="parameter 1 is an i32, but the plan passes a pointer"):
        qgemm.compile(text, "sm_90a", "sim")(source)


SUMS = "!llvm.struct<(f32, f32, f32, f32)>"
MMA_STEPS = {
    "fill": ptx("""mad.lo.u32 r0, thread, 16, shared; mov.b32 r1, 0x38383838;
      st.shared.v4.b32 [r0], {r1, r1, r1, r1};"""),
    "fence": "nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, "
    "space = #nvvm.shared_space<cta>}",
    "sync": "nvvm.barrier0",
    "start": f"""%descriptor = llvm.mlir.constant({3 << 62 | 16 << 32 | 64} : i64) : i64
      %nothing = llvm.mlir.zero : {SUMS}
      nvvm.wgmma.fence.aligned
      %started = nvvm.wgmma.mma_async %descriptor, %descriptor, %nothing,
        #nvvm.shape<m = 64, n = 8, k = 32>, D [<f32>, #nvvm.wgmma_scale_out<one>],
        A [<e4m3>, #nvvm.wgmma_scale_in<one>, <row>], B [<e4m3>, #nvvm.wgmma_scale_in<one>, <col>]
        : {SUMS} -> {SUMS}
      %first_sum = llvm.extractvalue %started[0] : {SUMS}""",
    "commit": "nvvm.wgmma.commit.group.sync.aligned",
    "wait": "nvvm.wgmma.wait.group.sync.aligned 0",
    "wait_for_older": "nvvm.wgmma.wait.group.sync.aligned 1",
    "use": """%sum = llvm.inline_asm has_side_effects "", "=f,0" %first_sum : (f32) -> f32
      %to = llvm.getelementptr %result[%thread] : (!llvm.ptr, i32) -> !llvm.ptr, f32
      llvm.store %sum, %to : f32, !llvm.ptr""",
}


def run_mma(steps):
    body = "\n".join(MMA_STEPS[step] for step in steps.split())
    return Kernel(body, threads=128, words=128, shared_bytes=2048).run().view(np.float32)


def test_mma_with_every_wait():
    assert (run_mma("fill fence sync start commit wait use fill") == 32).all()


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("sync start commit wait use", "an MMA reads unwritten shared memory at address 0x400"),
        ("fill sync start commit wait use", "missing fence.proxy.async: an MMA reads shared"),
        ("fill fence start commit wait use", "data race: an MMA reads shared address 0x400"),
        ("fill fence sync start commit use wait", "missing wait: uses an accumulator of MMA"),
        ("fill fence sync start wait use", "group 1, but has committed 0 and waited for 0"),
        ("fill fence sync start commit wait_for_older use", "has committed 1 and waited for 0"),
        ("fill fence sync start commit fill wait use", "missing wait: a store writes shared"),
    ],
)
def test_mma_hazard(steps, expected):
    with pytest.raises(qgemm.Error) as error:
        run_mma(steps)
    assert expected in str(error.value)


def test_mma_needs_one_descriptor_in_the_whole_warpgroup():
    text = f"""{descriptor("d0", 0)} @leader add.u64 d0, d0, 2;
      wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3 {{r0, r1, r2, r3}}, d0, d0, 0, 1, 1;"""
    assert "expected the same operands in the whole warpgroup" in fault(text, threads=128)
    assert "expected a warpgroup of 128 threads" in fault(text, threads=64)


def test_nvvm_ops_that_pass_data_between_warps():
    """Warp 0 copies words to shared memory, and warp 1 reads them once it is told to."""
    body = """
      %zero = llvm.mlir.constant(0 : i32) : i32
      %one = llvm.mlir.constant(1 : i32) : i32
      %warp_size = llvm.mlir.constant(32 : i32) : i32
      %lane = nvvm.read.ptx.sreg.laneid : i32
      %barrier = llvm.getelementptr %shared[128] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
      %word = llvm.getelementptr %shared[%lane] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i32
      %is_first = llvm.icmp "eq" %thread, %zero : i32
      nvvm.mbarrier.init %barrier, %warp_size, predicate = %is_first : !llvm.ptr<3>, i32, i1
      nvvm.barrier id = %one number_of_threads = %threads
      %copies = llvm.icmp "ult" %thread, %warp_size : i32
      llvm.cond_br %copies, ^copy, ^wait
    ^copy:
      %global = llvm.addrspacecast %source : !llvm.ptr to !llvm.ptr<1>
      %from = llvm.getelementptr %global[%lane] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i32
      nvvm.cp.async.shared.global %word, %from, 4, cache = ca : !llvm.ptr<3>, !llvm.ptr<1>
      nvvm.cp.async.commit.group
      nvvm.cp.async.wait.group 0
      nvvm.mbarrier.arrive %barrier : !llvm.ptr<3>
      llvm.return
    ^wait:
      %is_over = nvvm.mbarrier.try_wait %barrier, %zero : !llvm.ptr<3>, i32 -> i1
      llvm.cond_br %is_over, ^read, ^wait
    ^read:
      %value = llvm.load %word : !llvm.ptr<3> -> i32
      %to = llvm.getelementptr %result[%lane] : (!llvm.ptr, i32) -> !llvm.ptr, i32
      llvm.store %value, %to : i32, !llvm.ptr"""

    def run_without(line):
        return Kernel(body.replace(line, ""), threads=64, shared_bytes=136).run()

    assert run_without("").tolist() == list(range(32))
    with pytest.raises(qgemm.Error, match=r"missing wait: .* which a cp\.async"):
        run_without("nvvm.cp.async.wait.group 0")
    with pytest.raises(qgemm.Error, match="lacks 32 of 32 arrivals"):
        run_without("nvvm.mbarrier.arrive %barrier : !llvm.ptr<3>")


def test_shared_atomics_race_only_with_other_accesses():
    clear, add = "@leader st.shared.b32 [shared], 0;", "red.shared.add.u32 [shared], thread;"
    read = "ld.shared.b32 r0, [shared]; st.global.b32 [mine], r0;"
    launch = {"threads": 64, "words": 64}
    assert set(run(f"{clear} bar.sync 0; {add} bar.sync 0; {read}", **launch)) == {sum(range(64))}
    assert "data race" in fault(f"{clear} {add} bar.sync 0; {read}", **launch)
    assert "data race" in fault(f"{clear} bar.sync 0; {add} bar.warp.sync -1; {read}", **launch)
    assert "an atomic operation reads unwritten shared memory" in fault(add)
    assert "read-only memory" in fault("atom.global.exch.b32 r0, [source], 1;")


def test_wmma_needs_one_aligned_matrix():
    load = "wmma.load.c.sync.aligned.row.m16n16k16.f32 {r0, r1, r2, r3, r4, r5, r6, r7}, "
    assert "stride of a multiple of 32" in fault(load + "[source], 20;")
    assert "a matrix at a multiple of 32 bytes" in fault(load + "[source+16], 16;")
    assert "a stride of at least 16 elements, but got 8" in fault(load + "[source], 8;")
    assert "the same address and stride" in fault(f"add.u32 r8, thread, 16; {load}[source], r8;")


@pytest.mark.parametrize(
    "load",
    ["ld.shared.b32 r0, [shared];", "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r0}, [shared];"],
)
def test_a_reader_must_fence_before_it_releases_a_slot(load):
    free, fence = "shared+8200", "fence.proxy.async;"

    def refill(before="", after="", copier=""):
        """The first warp copies twice, and the second reads in between."""
        return f"""{INITIALIZE} @leader mbarrier.init.shared.b64 [{free}], 32; bar.sync 0;
          setp.ge.u32 p0, thread, 32; @p0 bra reader;
          {EXPECT.format(TILE_BYTES)} {COPY} {wait(free)} {copier}
          {EXPECT.format(TILE_BYTES)} {COPY} {wait(BARRIER, 1)} bra end;
          reader: {wait(BARRIER)} {load} {before}
          mbarrier.arrive.shared.b64 _, [{free}]; bar.warp.sync -1; {after} end:"""

    launch = {"threads": 64, "shared_bytes": 8208, "tensor_map": TILE}
    run(refill(before=fence), **launch)
    for text in refill(), refill(after=fence), refill(copier=fence):
        assert "missing fence.proxy.async: a tensor copy overwrites" in fault(text, **launch)
