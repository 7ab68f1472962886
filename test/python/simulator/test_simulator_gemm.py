"""Faults planted in the compiler's own GEMM kernels are caught."""

import re

import ml_dtypes
import numpy as np
import pytest

import qgemm
from support.gemm_programs import BF16, FP8_1X128, FP8_128X128, NVFP4, Gemm
from support.gemm_reference import assert_same_bits, describe_difference, exact_case

GEMMS = {
    "fp8": Gemm(256, 1024, gate_up="halves", epilogue="reglu", outputs=(NVFP4,)),
    "bf16": Gemm(256, 512, BF16, BF16),
}
SCHEDULE = "#qgemm.schedule<rows = 128, cluster = 2>"
MBARRIER_WAIT = r"llvm\.inline_asm .*mbarrier\.try_wait.*"


class Subject:
    """A lowered program that can be edited and run on inputs whose results are known."""

    def __init__(self, gemm, chip="sm_90a", schedule=SCHEDULE, rows=200):
        self.case, self.chip = exact_case(gemm, rows), chip
        text, count = re.subn(
            r"(qgemm\.matmul .*?) :", rf"\1 {{qgemm.schedule = {schedule}}} :", gemm.text()
        )
        assert count
        self.lowered = qgemm.compile(text, chip, "sim").lowered

    def run(self, lowered):
        return qgemm.compile(lowered, self.chip, "sim")(*self.case.arguments)

    def edit(self, pattern, replacement, start=""):
        """Replaces every match after the first occurrence of `start`."""
        position = self.lowered.index(start)
        rest, count = re.subn(pattern, replacement, self.lowered[position:])
        assert count, f"the kernel has no {pattern}"
        return self.lowered[:position] + rest

    def fault(self, *edit):
        with pytest.raises(qgemm.Error) as error:
            self.run(self.edit(*edit))
        return str(error.value)


@pytest.fixture(scope="module", params=GEMMS.values(), ids=GEMMS.keys())
def subject(request):
    return Subject(request.param)


def change_descriptors(mask):
    """An edit that flips bits in each constant with the mode of a 128-byte swizzle."""

    def replace(match):
        value = int(match[1])
        return f"constant({value ^ mask >> 32 if value >> 30 == 1 else value} : i32)"

    return r"constant\((10737418\d\d) : i32\)", replace


def test_the_kernel_is_right_as_it_is(subject):
    assert_same_bits(subject.run(subject.lowered), subject.case.results)


def test_wrong_swizzle_in_the_descriptors(subject):
    report = subject.fault(*change_descriptors(3 << 62))
    assert re.search("wrong swizzle: .* with swizzle 64, but .* with swizzle 128", report)


def test_wrong_swizzle_in_the_tensor_maps(subject):
    """Data may have been swizzled beforehand, so this is legal, and shows in the numbers."""
    results = subject.run(subject.edit("swizzle 128", "swizzle 0"))
    assert describe_difference(results, subject.case.results)


def test_missing_wait_for_the_copies(subject):
    report = subject.fault(MBARRIER_WAIT, "", "nvvm.setmaxregister  increase")
    assert re.search("missing wait: .* a tensor copy .* may still be|reads unwritten", report)


def test_missing_wait_for_a_free_stage(subject):
    report = subject.fault(f"{MBARRIER_WAIT}(?=(?s:.*)cp.async.bulk.tensor)", "")
    assert re.search("missing wait: a tensor copy writes shared address", report)


def test_missing_wait_for_the_mma(subject):
    assert "missing wait: " in subject.fault(r"nvvm\.wgmma\.wait\.group.*", "")


def test_wait_that_leaves_one_group_too_many(subject):
    edit = r"(wait\.group\.sync\.aligned) (\d)", lambda match: f"{match[1]} {int(match[2]) + 1}"
    assert "missing wait: " in subject.fault(*edit)


def test_missing_release_of_a_stage(subject):
    report = subject.fault(r"nvvm\.mbarrier\.arrive %.*", "")
    assert re.search(r"deadlock(.|\n)* threads 256 to 287 wait for phase 0 of the mbarrier", report)


def test_missing_cluster_barrier(subject):
    assert "mbarrier" in subject.fault(r"nvvm\.cluster\.(arrive|wait).*", "")


def test_fp8_sums_that_stay_in_the_tensor_core_lose_bits():
    """This is what makes the tests of promotion to f32 able to fail without a GPU."""
    row = np.ones((1, 128), ml_dtypes.float8_e4m3fn)
    row[0, 0] = 256
    scale = np.ones((1, 1), np.float32)
    text = Gemm(1, 128).text()
    assert qgemm.compile(text, backend="eval")(row, scale, row, scale) == 65536 + 127
    assert qgemm.compile(text, "sm_90a", "sim")(row, scale, row, scale) == 65536


@pytest.mark.gpu
@pytest.mark.parametrize("formats", [(FP8_1X128, FP8_128X128), (BF16, BF16)], ids=["fp8", "bf16"])
def test_same_bits_as_the_gpu_on_sums_that_round(formats):
    if qgemm.gpu_chip() != "sm_90a":
        pytest.skip("the simulator rounds as Hopper does")
    gemm = Gemm(200, 528, *formats)
    random = np.random.default_rng(0)
    arguments = [
        random.standard_normal(each.shape).astype(each.dtype)
        for each in exact_case(gemm, 150).arguments
    ]
    # The order of the sums depends on the schedule, and that on the chip and its SMs.
    simulated, measured = (
        qgemm.compile(gemm.text(), "sm_90a", backend, sm_count=132)(*arguments)
        for backend in ("sim", "gpu")
    )
    assert_same_bits(simulated, [measured])
