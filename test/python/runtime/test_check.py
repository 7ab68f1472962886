"""qgemm-run --check accepts the codes that rounding explains, and no others."""

import re

import numpy as np
import pytest

import qgemm

M, N, K = 128, 128, 256
FORMATS = {
    "fp4": ("f4E2M1FN", "[1, 16]", "f8E4M3FN", N // 16),
    "fp8": ("f8E4M3FN", "[1, 128]", "f32", 1),
    "int8": ("i8", "[1, 32]", "f8E8M0FNU", N // 32),
}


def write(format):
    """A gated FP8 product, whose sums Hopper's tensor cores cut to 13 bits."""
    code, block, scale, count = FORMATS[format]
    x, w, y = (
        f"tensor<{shape}>" for shape in (f"{M}x{K}xf8E4M3FN", f"{N}x{K}xf8E4M3FN", f"{M}x{N}xf32")
    )
    codes, scales = f"tensor<{M}x{N}x{code}>", f"tensor<{M}x{count}x{scale}>"
    stored = f"tensor<{M}x{N // 2 if format == 'fp4' else N}xi8>"
    store = (
        f"qgemm.pack %q : {codes} -> {stored}"
        if format == "fp4"
        else f"arith.bitcast %q : {codes} to {stored}"
    )
    return f"""func.func @f(%x: {x}, %gate: {w}, %up: {w}) -> ({stored}, {scales})
        attributes {{qgemm.schedule = #qgemm.schedule<atom = wgmma>}} {{
      %g = qgemm.matmul %x, %gate : {x}, {w} -> {y}
      %u = qgemm.matmul %x, %up : {x}, {w} -> {y}
      %t = math.tanh %g : {y}
      %h = arith.mulf %t, %u : {y}
      %q, %s = qgemm.quantize %h
        format(#qgemm.format<{code}, block = {block}, scale = {scale}>) : {y}
      %p = {store}
      return %p, %s : {stored}, {scales}
    }}"""


@pytest.mark.parametrize("format", FORMATS)
def test_codes_that_flip_are_explained(tool, device_backend, format):
    flags = "--check", "--chip=sm_90a", f"--backend={device_backend}"
    report = tool("qgemm-run", "-", *flags, input=write(format)).stdout
    assert re.search(r"result 0 agrees .*: [1-9]\d* of 16384 .* across a rounding boundary", report)


@pytest.fixture(scope="module", params=FORMATS)
def simulated(tool, tmp_path_factory, request):
    """A program, and the bits of the codes and scales that its kernels give."""
    paths = [tmp_path_factory.mktemp("results") / "y.npy" for _ in range(2)]
    flags = "--backend=sim", "--chip=sm_90a", *(f"--output={path}" for path in paths)
    tool("qgemm-run", "-", *flags, input=write(request.param))
    return write(request.param), [np.load(path) for path in paths]


def keep(codes, scales):
    pass


def leave_out_a_row(codes, scales):
    codes[77] = 0


def repeat_a_row(codes, scales):
    codes[77] = codes[76]


def flip_a_sign(codes, scales):
    codes[77, np.argmax(codes[77] & 0x70)] ^= -128


def double_the_scales_of_a_row(codes, scales):
    bits = {1: 1 if scales.shape[1] == N // 32 else 8, 4: 1 << 23}[scales.itemsize]
    scales.view(f"u{scales.itemsize}")[77] += bits


@pytest.mark.parametrize(
    ("plant", "result"),
    [
        (keep, None),
        (leave_out_a_row, 0),
        (repeat_a_row, 0),
        (flip_a_sign, 0),
        (double_the_scales_of_a_row, 1),
    ],
)
def test_a_planted_fault_fails(tool, simulated, mock_gpu, tmp_path, monkeypatch, plant, result):
    text, results = simulated
    results = [each.copy() for each in results]
    plant(*results)
    for each in results:
        each.tofile(tmp_path / str(each.nbytes))
    monkeypatch.setenv("MOCK_RESULTS", str(tmp_path))
    process = tool("qgemm-run", "-", "--check", "--backend=gpu", input=text, check=False)
    found = re.findall(r"result (\d) differs .* rounding explains; at \[77, ", process.stderr)
    assert (process.returncode, found) == ((0, []) if result is None else (1, [str(result)]))


@pytest.mark.gpu
@pytest.mark.parametrize("format", ["fp4", "fp8"])
def test_the_tuner_accepts_every_atom(tmp_path, format):
    text = re.sub(r"attributes \{.*?>\}", "", write(format))
    (search,) = qgemm.tune(text, tmp_path / "tuning.jsonl", limit=4, progress=None)
    assert len(search["candidates"]) > 1
    assert [each for each in search["candidates"] if "differ" in (each["problem"] or "")] == []
