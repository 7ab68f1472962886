"""Faults planted between the warp that multiplies and those that read its sums are caught."""

import re

import pytest

from codegen.test_weight_schedules import FP4
from simulator.test_simulator_gemm import MBARRIER_WAIT, Subject
from support.gemm_programs import BF16, Gemm
from support.gemm_reference import assert_same_bits

GEMMS = {
    "bf16": (Gemm(256, 256, BF16, BF16), "tcgen05"),
    "promoted": (Gemm(256, 512), "tcgen05"),
    "scaled": (Gemm(256, 1024, FP4, FP4), "tcgen05_scaled"),
}
FENCE = r"nvvm\.tcgen05\.fence <{}>"


def make_subject(name):
    gemm, atom = GEMMS[name]
    # Each block takes more tiles than it has stages.
    schedule = f"#qgemm.schedule<atom = {atom}, columns = 32, cluster = 2, stages = 2>"
    return Subject(gemm, "sm_100a", schedule, rows=400)


@pytest.fixture(scope="module", params=GEMMS)
def subject(request):
    return make_subject(request.param)


@pytest.fixture(scope="module")
def scaled():
    return make_subject("scaled")


def test_the_kernel_is_right_as_it_is(subject):
    assert_same_bits(subject.run(subject.lowered), subject.case.results)


def test_a_stage_that_is_released_before_it_is_read(subject):
    load = r"nvvm\.tcgen05\.wait <load>"
    report = subject.fault(load, "")
    assert re.search("missing wait: an MMA writes .* a tcgen05.ld .* may still be reading", report)


def test_a_stage_that_is_reused_without_a_wait(subject):
    # Of the waits that a fence follows, the first is for a free stage.
    wait = re.search(rf"{MBARRIER_WAIT}(?=\s*{FENCE.format('after')})", subject.lowered)[0]
    report = subject.fault(re.escape(wait), "")
    assert re.search("missing wait: an MMA writes column", report)


@pytest.mark.parametrize("kind", ["before", "after"])
def test_a_missing_fence(subject, kind):
    assert f"missing tcgen05.fence::{kind}_thread_sync" in subject.fault(FENCE.format(kind), "")


def test_a_slot_that_the_peer_never_releases(subject):
    assert "deadlock" in subject.fault(
        r"(nvvm\.tcgen05\.commit %\w+), multicast_mask = .*", r"\1 : !llvm.ptr<3>"
    )


def test_scales_that_are_copied_without_a_fence(scaled):
    assert "missing fence.proxy.async" in scaled.fault(r"nvvm\.fence\.proxy .*", "")


def test_scales_that_are_never_copied(scaled):
    assert "an MMA reads unwritten column" in scaled.fault(r"nvvm\.tcgen05\.cp .*", "")
