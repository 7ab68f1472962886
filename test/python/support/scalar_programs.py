"""Runs scalar IR on every element of arrays, in lowered kernels."""

import ml_dtypes
import numpy as np
import pytest

import qgemm
from support.element_types import FLOATS

# Types that cross a function's boundary in bytes.
PER_BYTE = {"f4E2M1FN": 2, "i4": 2, "i2": 4}
# These take the low bits of a byte each.
FP6 = ["f6E2M3FN", "f6E3M2FN"]


def targets(*chips):
    """Each chip in the simulator, and the same PTX on a GPU. None is the GPU's own chip."""
    portable = [chip for chip in chips if not chip.endswith("a")]
    return pytest.mark.parametrize(
        "target",
        [pytest.param(("sim", chip), id=f"sim-{chip}") for chip in chips]
        + [
            pytest.param(("gpu", chip), id=f"gpu-{chip or 'native'}", marks=pytest.mark.gpu)
            for chip in [*portable, None]
        ],
    )


def _pack(codes, per_byte):
    width = 8 // per_byte
    fields = codes.view(np.uint8) & (1 << width) - 1
    return sum(fields[i::per_byte] << i * width for i in range(per_byte)).astype(np.uint8)


def _unpack(data, per_byte):
    width = 8 // per_byte
    fields = [data.view(np.uint8) >> i * width & (1 << width) - 1 for i in range(per_byte)]
    return np.stack(fields, axis=1).ravel()


def run(target, inputs, results):
    """Maps `inputs`, pairs of a type and an array, to one array for each of `results`.

    A result is a type and IR that reads %x, %y and defines %r; its other names begin with %r too.
    Narrow results come back as one code a byte.
    """
    size = len(inputs[0][1])
    assert all(len(array) == size for _, array in inputs)

    def stored(element):
        per_byte = PER_BYTE.get(element)
        return f"tensor<{-(-size // per_byte)}xi8>" if per_byte else f"tensor<{size}x{element}>"

    def tensor(element):
        return f"tensor<{size}x{element}>"

    before, after, body, sources, returned = [], [], [], [], []
    for i, (element, _) in enumerate(inputs):
        sources.append(f"%codes{i}" if element in PER_BYTE else f"%in{i}")
        if element in PER_BYTE:
            before.append(
                f"%codes{i} = qgemm.unpack %in{i} : {stored(element)} -> {tensor(element)}"
            )
    for i, (element, text) in enumerate(results):
        before.append(f"%empty{i} = tensor.empty() : {tensor(element)}")
        body.append(text.replace("%r", f"%r{i}_"))
        returned.append(f"%bytes{i}" if element in PER_BYTE else f"%all#{i}")
        if element in PER_BYTE:
            after.append(
                f"%bytes{i} = qgemm.pack %all#{i} : {tensor(element)} -> {stored(element)}"
            )

    def each(pattern, pairs):
        return ", ".join(
            pattern.format(i=i, name="xy"[i % 2], type=t, tensor=tensor(t), stored=stored(t))
            for i, (t, _) in enumerate(pairs)
        )

    lines = [
        f"func.func @f({each('%in{i}: {stored}', inputs)}) -> ({each('{stored}', results)}) {{",
        *before,
        f'%all:{len(results)} = linalg.generic {{iterator_types = ["parallel"],',
        f"indexing_maps = [{each('affine_map<(i) -> (i)>', [*inputs, *results])}]}}",
        f"ins({', '.join(sources)} : {each('{tensor}', inputs)})",
        f"outs({each('%empty{i}', results)} : {each('{tensor}', results)}) {{",
        f"^bb0({each('%{name}: {type}', inputs)}, {each('%unused{i}: {type}', results)}):",
        *body,
        f"linalg.yield {each('%r{i}_', results)} : {each('{type}', results)}",
        f"}} -> ({each('{tensor}', results)})",
        *after,
        f"return {', '.join(returned)} : {each('{stored}', results)}",
        "}",
    ]
    backend, chip = target
    function = qgemm.compile("\n".join(lines), chip=chip, backend=backend)
    per_byte = PER_BYTE | dict.fromkeys(FP6, 1)
    found = function(*(_pack(a, per_byte[t]) if t in per_byte else a for t, a in inputs))
    found = found if isinstance(found, tuple) else [found]
    return [
        _unpack(array, PER_BYTE[element])[:size] if element in PER_BYTE else array
        for (element, _), array in zip(results, found, strict=True)
    ]


def run_in_one_thread(target, x, results):
    """Runs a hand-written kernel whose IR reads the f32 array x at the pointer %in.

    Results are given as for `run`. Each comes back as a row of i32, as long as x.
    """
    body = "\n".join(
        f"""{text.replace("%r", f"%r{i}_")}
        %row{i} = llvm.getelementptr %out[{i * len(x)}] : (!llvm.ptr) -> !llvm.ptr, i32
        llvm.store %r{i}_, %row{i} {{alignment = 4}} : {result}, !llvm.ptr"""
        for i, (result, text) in enumerate(results)
    )
    source, rows = "!qgemm.buffer<f32, 16>", "!qgemm.buffer<i32, 16>"
    text = f"""
    gpu.module @kernels {{
      gpu.func @f(%in: !llvm.ptr, %out: !llvm.ptr) kernel {{
        {body}
        gpu.return
      }}
    }}
    qgemm.plan @f {{
      %in = qgemm.plan.buffer argument affine_map<() -> ({len(x)})> : {source}
      %out = qgemm.plan.buffer result affine_map<() -> ({len(results)}, {len(x)})> : {rows}
      qgemm.plan.launch @kernels::@f(%in, %out) {{tiles = affine_map<() -> (1)>, threads = 1}}
          : {source}, {rows}
    }}"""
    backend, chip = target
    return qgemm.compile(text, chip=chip, backend=backend)(x)


def bits(array):
    return array.view(f"u{array.itemsize}")


def every(element):
    """All bit patterns of a float type of at most 16 bits."""
    dtype = np.dtype(FLOATS[element])
    return np.arange(1 << ml_dtypes.finfo(dtype).bits, dtype=f"u{dtype.itemsize}").view(dtype)


def assert_equal(found, expected, inputs, label):
    wrong = np.flatnonzero(found != expected)[:5]
    assert not wrong.size, (
        f"{label}: for {inputs[wrong]}, expected {expected[wrong]}, but got {found[wrong]}"
    )
