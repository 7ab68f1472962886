"""Faults planted between the warp that multiplies and those that read its sums are caught."""

import re

import pytest

import qgemm
from codegen.test_weight_schedules import FP4
from simulator.test_simulator_gemm import MBARRIER_WAIT, Subject
from support.gemm_programs import BF16, Format, Gemm
from support.gemm_reference import assert_same_bits

GEMMS = {
    "bf16": (Gemm(256, 256, BF16, BF16), "tcgen05"),
    "promoted": (Gemm(256, 512), "tcgen05"),
    "scaled": (Gemm(256, 1024, FP4, FP4), "tcgen05_scaled"),
    "decoded": (Gemm(256, 256, BF16, Format("i4", (1, 32), "f16")), "tcgen05"),
}
FENCE = r"nvvm\.tcgen05\.fence <{}>"
FENCED_WAIT = rf"{MBARRIER_WAIT}(?=\s*{FENCE.format('after')})"


def make_subject(name, cluster):
    gemm, atom = GEMMS[name]
    # Each block takes more tiles than it has stages.
    schedule = f"#qgemm.schedule<atom = {atom}, columns = 32, cluster = {cluster}, stages = 2>"
    return Subject(gemm, "sm_100a", schedule, rows=400)


@pytest.fixture(
    scope="module", params=[("bf16", 1), ("promoted", 2), ("scaled", 4), ("decoded", 2)], ids=str
)
def subject(request):
    return make_subject(*request.param)


@pytest.fixture(scope="module")
def pair():
    return make_subject("bf16", 2)


@pytest.fixture(scope="module")
def scaled():
    return make_subject("scaled", 2)


def test_the_kernel_is_right_as_it_is(subject):
    assert_same_bits(subject.run(subject.lowered), subject.case.results)


def test_a_stage_that_is_released_before_it_is_read(subject):
    load = r"nvvm\.tcgen05\.wait <load>"
    report = subject.fault(load, "")
    assert re.search("missing wait: an MMA writes .* a tcgen05.ld .* may still be reading", report)


def test_a_stage_that_is_reused_without_a_wait(subject):
    # Of the waits that a fence follows, the first is for a free stage.
    wait = re.search(FENCED_WAIT, subject.lowered)[0]
    report = subject.fault(re.escape(wait), "")
    assert re.search("missing wait: an MMA writes column", report)


@pytest.mark.parametrize("kind", ["before", "after"])
def test_a_missing_fence(subject, kind):
    assert f"missing tcgen05.fence::{kind}_thread_sync" in subject.fault(FENCE.format(kind), "")


def plant(subject, pattern, number, replacement=""):
    """The report if one match of the pattern is replaced."""
    match = list(re.finditer(pattern, subject.lowered))[number]
    text = subject.lowered
    with pytest.raises(qgemm.Error) as error:
        subject.run(text[: match.start()] + match.expand(replacement) + text[match.end() :])
    return str(error.value)


@pytest.mark.parametrize("number", range(4), ids=["operands", "end", "answer", "stage"])
def test_a_missing_arrival_from_the_peer(pair, number):
    assert "deadlock" in plant(pair, r"nvvm\.mbarrier\.arrive %\w+ : !llvm\.ptr<7>", number)


@pytest.mark.parametrize("number", range(2), ids=["slot", "stage"])
def test_mmas_that_never_tell_the_peer(pair, number):
    commit = r"(nvvm\.tcgen05\.commit %\w+), multicast_mask = %\w+(.*), i16"
    assert "deadlock" in plant(pair, commit, number, r"\1\2")


def test_a_leader_that_does_not_wait_for_the_peers_operands(pair):
    report = plant(pair, FENCED_WAIT, 1)
    assert re.search("an MMA reads (unwritten )?shared|too many arrivals", report)


def test_tensor_memory_that_is_freed_under_the_peer(pair):
    # The last wait of the second block's multiplying warp comes just before the dealloc.
    before = pair.lowered[: pair.lowered.index("nvvm.tcgen05.dealloc")]
    report = plant(pair, FENCED_WAIT, len(re.findall(FENCED_WAIT, before)) - 1)
    assert "missing wait: a tcgen05.dealloc frees" in report


def test_one_instruction_that_is_not_for_the_pair(pair):
    report = plant(pair, r"(nvvm\.tcgen05\.mma .*)cta_2", 0, r"\1cta_1")
    assert "expected M = 128" in report


def test_scales_that_are_copied_without_a_fence(scaled):
    assert "missing fence.proxy.async" in scaled.fault(r"nvvm\.fence\.proxy .*", "")


def test_weights_that_are_decoded_without_a_fence():
    assert "missing fence.proxy.async" in make_subject("decoded", 2).fault(
        r"nvvm\.fence\.proxy .*", ""
    )


def test_scales_that_are_never_copied(scaled):
    assert "an MMA reads unwritten column" in scaled.fault(r"nvvm\.tcgen05\.cp .*", "")
