"""The simulator gives, instruction by instruction, what an H100 gave."""

import ml_dtypes
import numpy as np
import pytest

import qgemm
from simulator.probes.operands import FLOATS
from simulator.probes.registry import KEPT_WORDS
from simulator_probes import PROBES, VECTORS, summarize
from support.simulator_kernels import Kernel, ptx

with np.load(VECTORS) as archive:
    EXACT = [name for name, probe in PROBES.items() if name in archive and not probe.tolerance]
REFERENCED = [name for name, probe in PROBES.items() if probe.check]
APPROXIMATE = [name for name, probe in PROBES.items() if probe.tolerance]


@pytest.fixture(scope="module")
def recorded():
    with np.load(VECTORS) as vectors:
        return dict(vectors)


def test_every_vector_has_a_probe(recorded):
    assert set(recorded) <= set(PROBES)


def test_every_probe_has_a_vector_or_a_reference(recorded):
    assert set(PROBES) <= {*recorded, *REFERENCED}


@pytest.mark.parametrize("name", REFERENCED)
def test_follows_the_reference(name, device_backend):
    PROBES[name].check(PROBES[name].run(device_backend))


@pytest.mark.parametrize("name", EXACT)
def test_same_bits(name, recorded):
    np.testing.assert_array_equal(summarize(PROBES[name].run("sim")), recorded[name])


@pytest.mark.gpu
def test_a_sample_can_be_recorded_again(recorded):
    if qgemm.gpu_chip() != "sm_90a":
        pytest.skip("the vectors are an H100's")
    for name in EXACT[::12]:
        found = summarize(PROBES[name].run("gpu"))
        np.testing.assert_array_equal(found, recorded[name], err_msg=name)


@pytest.mark.parametrize("name", APPROXIMATE)
def test_approximation_is_within_its_bound(name, recorded):
    kind, relative, absolute = PROBES[name].tolerance
    simulated, measured = (
        words[:KEPT_WORDS].view(FLOATS[kind]).astype(np.float64)
        for words in (PROBES[name].run("sim"), recorded[name])
    )
    np.testing.assert_allclose(measured, simulated, rtol=relative, atol=absolute)


def convert(text, words):
    """Runs PTX that turns r0 into r1 on each word. An H100 lacks these conversions."""
    text = f"""mad.wide.u32 d0, index, 4, source; ld.global.b32 r0, [d0];
      {{ .reg .b8 byte; {text} }} st.global.b32 [mine], r1;"""
    kernel = Kernel(ptx(text), words=len(words), threads=256, blocks=len(words) // 256)
    return kernel.run(words.view(np.uint32), chip="sm_100a")


EVERY_BF16 = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)


def test_e2m1_follows_the_manual():
    codes = convert("cvt.rn.satfinite.e2m1x2.f32 byte, r0, 1.0; cvt.u32.u8 r1, byte;", EVERY_BF16)
    finite = np.clip(np.where(np.isnan(EVERY_BF16), 6, EVERY_BF16), -6, 6)
    expected = finite.astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    np.testing.assert_array_equal(codes, expected << 4 | 2)

    pairs = np.arange(256, dtype=np.uint32)
    values = convert("cvt.u8.u32 byte, r0; cvt.rn.f16x2.e2m1x2 r1, byte;", pairs)
    expected = np.stack([pairs & 15, pairs >> 4], 1).astype(np.uint8).ravel()
    assert values.tobytes() == expected.view(ml_dtypes.float4_e2m1fn).astype(np.float16).tobytes()


@pytest.mark.parametrize(("rounding", "to_integer"), [("rz", np.floor), ("rp", np.ceil)])
@pytest.mark.parametrize(("modifier", "largest"), [("", 255), (".satfinite", 254)])
def test_ue8m0_encoding_follows_the_manual(rounding, to_integer, modifier, largest):
    text = f"cvt.{rounding}{modifier}.ue8m0x2.f32 h0, 2.0, r0; cvt.u32.u16 r1, h0;"
    with np.errstate(divide="ignore", invalid="ignore"):
        exponents = to_integer(np.log2(np.abs(EVERY_BF16.astype(np.float64))))
    expected = np.where(np.isnan(exponents), 255, np.clip(exponents + 127, 0, largest))
    np.testing.assert_array_equal(convert(text, EVERY_BF16), 128 * 256 + expected)


def test_ue8m0_decoding_follows_the_manual():
    codes = np.arange(256, dtype=np.uint32)
    words = convert("cvt.u16.u32 h0, r0; cvt.rn.bf16x2.ue8m0x2 r1, h0;", codes << 8)
    expected = codes.astype(np.uint8).view(ml_dtypes.float8_e8m0fnu).astype(np.float32)
    np.testing.assert_array_equal((words & 0xFFFF0000).view(np.float32), expected)
