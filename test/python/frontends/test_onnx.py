"""Imported models against ONNX's reference evaluator and NumPy."""

import math

import ml_dtypes
import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from onnx.reference import ReferenceEvaluator

import qgemm
import qgemm.onnx
from frontends.onnx_models import model, node
from qgemm.onnx.backend import prepare
from support.known_chips import CHIPS

F32 = np.float32
I4, U4, E4M3, E2M1 = (
    getattr(ml_dtypes, name) for name in ("int4", "uint4", "float8_e4m3fn", "float4_e2m1fn")
)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def codes(random, dtype, shape):
    if dtype in (E4M3, E2M1, F32, np.float16):
        return np.asarray(random.integers(-4, 5, shape) / 2).astype(dtype)
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(random.integers(limits.min, limits.max + 1, shape)).astype(dtype)


def scales(random, shape):
    """Powers of two, so that every sum is exact."""
    return np.asarray(2.0 ** random.integers(-3, -1, shape), F32)


def assert_matches_reference(proto, inputs, backend, **options):
    prepared = prepare(proto, backend=backend, **options)
    expected = ReferenceEvaluator(proto).run(None, inputs)
    for got, wanted in zip(prepared.run(inputs), expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_array_equal(got.astype(float), wanted.astype(float))
    return prepared


def assert_is_one_kernel(prepared):
    (plan,) = prepared.function.plan["functions"]
    assert len(plan["launches"]) == 1
    assert [buffer["role"] for buffer in plan["buffers"]].count("workspace") == 0


def encoded(random, name, dtype, shape, axis=None, block=0, has_zeros=True):
    """The node that decodes `name`, and its inputs."""
    per_block = () if axis is None else (shape[axis],)
    attributes = {} if axis is None else {"axis": axis}
    if block:
        per_block = list(shape)
        per_block[axis] = -(-shape[axis] // block)
        attributes["block_size"] = block
    parts = {f"{name}q": codes(random, dtype, shape), f"{name}s": scales(random, per_block)}
    if has_zeros:
        parts[f"{name}z"] = codes(random, dtype, per_block)
    return node("DequantizeLinear", ",".join(parts), name, **attributes), parts


@pytest.mark.parametrize(
    ("activation", "weight", "axis", "block", "has_zeros", "depth"),
    [
        (np.uint8, np.int8, 1, 0, False, 64),
        (np.uint8, np.uint8, None, 0, True, 64),
        (np.int8, U4, -1, 0, True, 37),
        (I4, np.uint8, 0, 0, True, 21),
        (U4, I4, -2, 16, True, 41),
        (np.int8, I4, 1, 4, False, 32),
        (F32, U4, 0, 32, True, 128),
        (F32, E2M1, 0, 16, False, 64),
        (E4M3, E4M3, None, 0, False, 32),
        (np.uint8, I4, 1, 0, True, 0),
    ],
)
def test_dequantize_matmul_quantize_is_one_kernel(
    backend, random, activation, weight, axis, block, has_zeros, depth
):
    decode, constants = encoded(random, "w", weight, (depth, 19), axis, block, has_zeros)
    nodes = [decode, node("MatMul", "a,w", "c"), node("QuantizeLinear", "c,ys,yz")]
    if activation == F32:
        inputs = {"a": codes(random, F32, (2, 3, depth))}
    else:
        decode, inputs = encoded(
            random, "a", activation, (2, 3, depth), None, 0, activation != E4M3
        )
        nodes.insert(0, decode)
    unquantized = model(nodes[:-1], inputs, constants, outputs="c")
    largest = np.abs(ReferenceEvaluator(unquantized).run(None, inputs)[0]).max()
    constants |= {"ys": F32(max(largest, 1) / 140), "yz": np.uint8(119)}
    prepared = assert_matches_reference(model(nodes, inputs, constants), inputs, backend)
    if activation not in (I4, U4):
        assert_is_one_kernel(prepared)


@pytest.mark.parametrize(
    ("activation", "weight", "depth"),
    [(np.uint8, np.int8, 64), (np.int8, np.int8, 37), (F32, I4, 64)],
)
def test_more_rows_are_one_kernel_too(device_backend, random, activation, weight, depth):
    decode, constants = encoded(random, "w", weight, (depth, 16), 1, has_zeros=False)
    nodes, inputs = [decode, node("MatMul", "a,w")], {"a": codes(random, F32, (70, depth))}
    if activation != F32:
        decode, inputs = encoded(
            random, "a", activation, (70, depth), None, 0, activation == np.uint8
        )
        nodes.insert(0, decode)
    proto = model(nodes, inputs, constants)
    assert_is_one_kernel(assert_matches_reference(proto, inputs, device_backend))


@pytest.mark.parametrize(("activation", "weight"), [(np.uint8, np.uint8), (F32, I4)])
def test_a_large_product_is_one_kernel_unless_asked(random, activation, weight):
    decode, constants = encoded(random, "w", weight, (1024, 1024), 1)
    nodes = [decode, node("MatMul", "a,w", "c"), node("QuantizeLinear", "c,ys,yz")]
    inputs = {"a": codes(random, F32, (1024, 1024))}
    if activation != F32:
        decode, inputs = encoded(random, "a", activation, (1024, 1024))
        nodes.insert(0, decode)
    proto = model(nodes, inputs, constants | {"ys": F32(4), "yz": np.uint8(119)})
    assert_is_one_kernel(prepare(proto, chip="sm_90a"))
    assert "wgmma" in prepare(proto, chip="sm_90a", one_kernel=False).function.ptx


def test_weights_may_be_inputs(backend, random):
    decode, inputs = encoded(random, "w", I4, (33, 7), 0, 16)
    inputs["a"] = codes(random, F32, (5, 33))
    proto = model([decode, node("MatMul", "a,w")], inputs)
    assert_is_one_kernel(assert_matches_reference(proto, inputs, backend))


@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [(I4, {}), (np.uint8, {}), (E2M1, {}), (E4M3, {}), (E4M3, {"saturate": 0})],
)
def test_a_partial_last_block_on_a_negative_axis(backend, random, dtype, attributes):
    inputs = {"x": random.normal(0, 60 if dtype == E4M3 else 2, (3, 11, 5)).astype(F32)}
    zeros = (
        codes(random, dtype, (3, 3, 5)) if dtype in (I4, np.uint8) else np.zeros((3, 3, 5), dtype)
    )
    constants = {"s": random.uniform(0.1, 0.4, (3, 3, 5)).astype(F32), "z": zeros}
    nodes = [
        node("QuantizeLinear", "x,s,z", "q", axis=-2, block_size=4, **attributes),
        node("DequantizeLinear", "q,s,z", axis=-2, block_size=4),
    ]
    assert_matches_reference(model(nodes, inputs, constants, outputs="q,y"), inputs, backend)


def test_division_is_in_the_given_precision(backend):
    inputs = {"x": np.linspace(-300, 300, 1001, dtype=F32)}
    results = []
    for precision in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16):
        quantize = node("QuantizeLinear", "x,s,z", precision=precision)
        proto = model([quantize], inputs, {"s": F32(0.07), "z": np.int16(3)})
        results.append(assert_matches_reference(proto, inputs, backend).run(inputs)[0])
    assert (results[0] != results[1]).any()


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((5, 24), (24, 6)), ((2, 1, 5, 24), (3, 24, 6)), ((2, 5, 9), (2, 9, 6))],
)
def test_zero_points_per_row_and_column(backend, random, a_shape, b_shape):
    inputs = {
        "a": codes(random, np.uint8, a_shape),
        "b": codes(random, np.int8, b_shape),
        "p": codes(random, np.uint8, (*a_shape[:-1], 1)),
        "q": codes(random, np.int8, (*b_shape[:-2], 1, b_shape[-1])),
    }
    a, b, p, q = (array.astype(np.int32) for array in inputs.values())
    if len(a_shape) == 2:
        inputs |= {name: inputs[name].ravel() for name in "pq"}
    (y,) = prepare(model([node("MatMulInteger", "a,b,p,q")], inputs), backend=backend).run(inputs)
    np.testing.assert_array_equal(y, (a - p) @ (b - q), strict=True)


def test_qlinear_matmul_rounds_before_it_adds_the_zero_point(backend, random):
    a, b = random.integers(0, 9, (7, 16), np.uint8), random.integers(-3, 4, (16, 5), np.int8)
    a_scale, b_scale = scales(random, 7), scales(random, 5)
    constants = {"s": a_scale, "p": np.uint8(4), "b": b, "t": b_scale, "q": np.zeros(5, np.int8)}
    constants |= {"ys": F32(1 / 16), "yz": np.int8(3)}
    proto = model([node("QLinearMatMul", "a,s,p,b,t,q,ys,yz")], {"a": a}, constants)
    exact = (a - 4.0) @ b * a_scale[:, None] * b_scale * 16
    assert (exact % 1 == 0.5).any()
    for strict in (False, True):
        (y,) = prepare(proto, backend=backend, strict=strict).run(a)
        np.testing.assert_array_equal(y, (np.rint(exact) + 3).astype(np.int8), strict=True)


def pack_rows(numbers, bits):
    """Low bits first; each row is padded to a byte."""
    planes = numbers[..., None] >> np.arange(bits) & 1
    return np.packbits(planes.reshape(len(numbers), -1), axis=1, bitorder="little")


@pytest.mark.parametrize(
    ("bits", "depth", "zeros", "real", "reordered"),
    [
        (4, 96, "packed", F32, False),
        (4, 75, "none", np.float16, False),
        (2, 90, "packed", F32, False),
        (8, 64, "float", F32, False),
        (4, 96, "packed", F32, True),
    ],
)
def test_matmul_nbits(backend, random, bits, depth, zeros, real, reordered):
    rows, size = 11, 32
    blocks = -(-depth // size)
    u = random.integers(0, 1 << bits, (rows, blocks * size))
    z = random.integers(0, 1 << bits, (rows, blocks))
    s, bias = scales(random, (rows, blocks)).astype(real), codes(random, real, rows)
    groups = np.arange(depth, dtype=np.int32) // size
    constants = {"b": pack_rows(u, bits).reshape(rows, blocks, -1), "s": s.ravel(), "bias": bias}
    if zeros == "none":
        z[:] = 1 << bits - 1
    elif zeros == "packed":
        constants["z"] = pack_rows(z, bits)
    else:
        constants["z"] = z = (z + 0.25).astype(real)
    if reordered:
        constants["g"] = groups = random.permutation(groups)
    names = ",".join(name * (name in constants) for name in ("b", "s", "z", "g", "bias"))
    a = codes(random, real, (2, 2, depth))
    nodes = [node("MatMulNBits", f"a,{names}", K=depth, N=rows, bits=bits, block_size=size)]
    prepared = prepare(model(nodes, {"a": a}, constants), backend=backend)
    weight = (u[:, :depth] - z[:, groups].astype(float)) * s[:, groups]
    expected = (a.astype(float) @ weight.T + bias).astype(real)
    np.testing.assert_array_equal(prepared.run(a)[0], expected, strict=True)
    if not reordered:
        assert_is_one_kernel(prepared)


@pytest.mark.parametrize("decodes_first", [True, False])
def test_experts_are_picked_by_index_with_their_bias(backend, random, decodes_first):
    decode, constants = encoded(random, "w", I4, (5, 64, 24), 1, 32, has_zeros=False)
    constants |= {"biases": codes(random, F32, (5, 1, 24))}
    inputs = {"x": codes(random, F32, (3, 1, 1, 64)), "i": np.array([[4, 0], [-1, 2], [2, 2]])}
    if decodes_first:
        nodes = [decode, node("Gather", "w,i", "picked")]
    else:
        nodes = [node("Gather", f"w{part},i", part) for part in "qs"]
        nodes += [node("DequantizeLinear", "q,s", "picked", axis=2, block_size=32)]
    nodes += [node("MatMul", "x,picked", "c"), node("Gather", "biases,i", "b"), node("Add", "c,b")]
    prepared = assert_matches_reference(model(nodes, inputs, constants), inputs, backend)
    # Tensor cores take f32 as pieces of bf16, which the oldest lack.
    assert ("mma.sync" in prepared.function.ptx) == (prepared.function.chip not in CHIPS[:2])
    with pytest.raises(qgemm.Error, match=r"input 'i'.* expected indices from -5 to 4, but got 5"):
        prepared.run(inputs | {"i": inputs["i"] + 1})


def test_gate_and_up_fuse_with_their_product(device_backend, random):
    decode, constants = encoded(random, "w", np.int8, (64, 32), 0, has_zeros=False)
    activations, inputs = encoded(random, "x", np.int8, (5, 32), has_zeros=False)
    nodes = [
        decode,
        activations,
        node("Gemm", "x,w,bias", "c", transB=1, alpha=2.0**-9),
        node("Split", "c", "gate,up", axis=-1, num_outputs=2),
        node("Sigmoid", "gate", "s"),
        node("Mul", "gate,s", "silu"),
        node("Mul", "silu,up"),
    ]
    proto = model(nodes, inputs, constants | {"bias": codes(random, F32, 64)})
    prepared = prepare(proto, backend=device_backend)
    (expected,) = ReferenceEvaluator(proto).run(None, inputs)
    np.testing.assert_allclose(prepared.run(inputs).y, expected, rtol=2e-6)
    assert_is_one_kernel(prepared)


def test_dynamic_extents_compile_once(backend, random):
    decode, constants = encoded(random, "w", np.int8, (32, 8), 1)
    nodes = [decode, node("MatMul", "x,w", "c"), node("Relu", "c")]
    proto = model(nodes, {"x": F32(0)}, constants, shapes={"x": ["batch", None, 32]})
    prepared = prepare(proto, backend=backend)
    function = prepared.function
    for shape in ((2, 3, 32), (1, 19, 32), (0, 4, 32)):
        inputs = {"x": codes(random, F32, shape)}
        (expected,) = ReferenceEvaluator(proto).run(None, inputs)
        np.testing.assert_array_equal(prepared.run(inputs)["y"], expected, strict=True)
        assert prepared.function is function


def test_extents_that_may_broadcast_are_compiled_as_they_come(random):
    proto = model([node("Sub", "a,b")], {"a": F32(0), "b": F32(0)}, shapes={"a": ["m"], "b": ["n"]})
    with pytest.raises(qgemm.Error, match=r"node 'y' \(Sub\).*broadcast, but got \[m\] and \[n\]"):
        qgemm.onnx.import_model(proto)
    prepared = prepare(proto)
    for m, n in ((4, 1), (1, 3), (4, 4)):
        a, b = codes(random, F32, m), codes(random, F32, n)
        np.testing.assert_array_equal(prepared.run([a, b])[0], a - b)


def cancelling_case(random):
    """Sums that are a million times smaller than their terms."""
    half = random.normal(0, 1, (4, 128)).astype(F32)
    a = np.hstack([half * 4096, random.normal(0, 0.01, (4, 32)).astype(F32), half * -4096])
    q = codes(random, np.int8, (288, 6))
    q[160:] = q[:128]
    s = random.uniform(0.01, 0.02, 6).astype(F32)
    nodes = [node("DequantizeLinear", "q,s", "w"), node("MatMul", "a,w")]
    terms = a.astype(float)[:, None, :] * (q * s).T
    exact = np.array([[math.fsum(each) for each in row] for row in terms])
    return model(nodes, {"a": a}, {"q": q, "s": s}), a, exact, np.abs(terms).sum(axis=-1)


def test_strict_mode_keeps_the_rounded_weights_and_compensates(device_backend, random):
    proto, a, exact, magnitude = cancelling_case(random)
    depth, unit = a.shape[1], 2.0**-24
    strict, fast = (
        np.abs(prepare(proto, backend=device_backend, strict=strict).run(a)[0] - exact)
        for strict in (True, False)
    )
    bound = unit * np.abs(exact) + (depth * unit) ** 2 * magnitude
    assert (strict <= bound).all()
    assert (fast <= (2 * depth + 8) * unit * magnitude).all()
    assert (fast > bound).any()


def test_a_strict_sum_stays_infinite(device_backend):
    inputs = {"a": F32([[[np.inf, 1], [3e38, 2]]] * 2), "b": F32([[[1, -2], [3, 4]]] * 2)}
    (y,) = prepare(model([node("MatMul", "a,b")], inputs), backend=device_backend, strict=True).run(
        inputs
    )
    np.testing.assert_array_equal(y, F32([[[np.inf, -np.inf], [3e38, -np.inf]]] * 2))


@pytest.mark.parametrize(
    ("scale", "axis", "depth", "is_exact"),
    [
        (0.25, 1, 512, True),
        (0.25, 1, 1024, False),
        (0.3, 1, 512, False),
        (0.25, 0, 512, False),
        (2.0**-100, 1, 512, False),
    ],
)
def test_strict_mode_sums_integers_only_where_that_is_the_same(
    random, scale, axis, depth, is_exact
):
    inputs = {"aq": codes(random, np.int8, (4, depth))}
    constants = {"wq": codes(random, np.int8, (depth, 8)), "as": F32(0.5)}
    constants["ws"] = np.full(constants["wq"].shape[axis], scale, F32)
    nodes = [
        node("DequantizeLinear", "aq,as", "a"),
        node("DequantizeLinear", "wq,ws", "w", axis=axis),
        node("MatMul", "a,w"),
    ]
    proto = model(nodes, inputs, constants)
    prepared = prepare(proto, backend="sim", chip="sm_90a", strict=True)
    assert (".s8.s8" in prepared.function.ptx) == is_exact
    if is_exact:
        assert_matches_reference(proto, inputs, "sim", strict=True)


def test_the_imported_function_takes_inputs_and_then_weights(random):
    decode, constants = encoded(random, "w", U4, (32, 6), 0, 16)
    inputs = {"x": codes(random, F32, (2, 32))}
    proto = model([decode, node("MatMul", "x,w")], inputs, constants)
    imported = qgemm.onnx.import_model(proto.SerializeToString())
    assert (imported.inputs, imported.outputs) == ({"x": F32}, {"y": F32})
    assert imported.weights[0].shape == (6, 16)
    found = qgemm.compile(imported.mlir, backend="eval")(inputs["x"], *imported.weights)
    np.testing.assert_array_equal(found, ReferenceEvaluator(proto).run(None, inputs)[0])


def test_the_standard_interface(tmp_path):
    backend, x = qgemm.onnx.backend, F32([-1, 2])
    proto = model([node("Relu", "x")], {"x": x})
    onnx.save(proto, tmp_path / "relu.onnx")
    assert issubclass(backend.Backend, onnx.backend.base.Backend)
    assert backend.run_model(tmp_path / "relu.onnx", [x])[0].tolist() == [0, 2]
    assert backend.run_node(node("Add", "x,x"), [x, x])[0].tolist() == [-2, 4]
    assert backend.supports_device("CPU")
    assert backend.supports_device("CUDA") == (qgemm.gpu_chip() is not None)
    assert backend.is_compatible(proto)
    assert not backend.is_compatible(model([node("Hardmax", "x")], {"x": x}))
    function = backend.prepare(proto, "CPU", "sim", "sm_80").function
    assert (function.backend, function.chip) == ("sim", "sm_80")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (
            node("Hardmax", "x", "attention"),
            r"node 'attention' \(Hardmax\): error: .* not supported",
        ),
        (node("Add", "x,missing"), r"\(Add\): error: expected 'missing' to be defined"),
        (node("Add", "x,q"), "expected inputs of one type, but got float and int8"),
        (node("Add", "x,s"), r"broadcast, but got \[2, 4\] and \[3\]"),
        (node("Relu", "x,x"), r"node 'y' \(Relu\): error: .*input size 2"),
        (node("Exp", "q"), "expected floats, but got int8"),
        (node("MatMul", "x,x"), r"expected shapes that multiply, but got \[2, 4\] and \[2, 4\]"),
        (node("MatMulInteger", "x,q"), "expected input 0 of int8 or uint8, but got float"),
        (node("DequantizeLinear", "q,s"), r"expected scales of shape \[4\], but got \[3\]"),
        (node("DequantizeLinear", "q,s", axis=2), "expected an axis from -2 to 1, but got 2"),
        (node("QuantizeLinear", "x,s", block_size=3), r"scales of shape \[2, 2\], but got \[3\]"),
        (node("Reshape", "x,q"), "expected a shape of 8 elements"),
        (node("Reshape", "x,x"), "expected constant integers for 'shape'"),
        (node("Cast", "x", to=onnx.TensorProto.STRING), "but got string"),
        (node("MatMulNBits", "x,q,s", bits=3), "expected 2, 4 or 8 bits, but got 3"),
        (node("MatMulNBits", "x,q,s", block_size=16), "expected attributes N and K"),
    ],
)
def test_errors_name_the_node(bad, message):
    proto = model(
        [bad], {"x": np.ones((2, 4), F32)}, {"q": np.ones((2, 4), np.int8), "s": F32([1] * 3)}
    )
    with pytest.raises(qgemm.Error, match=message):
        prepare(proto)


def test_an_attribute_is_never_ignored():
    proto = model([node("Add", "x,x", broadcast=1, axis=0)], {"x": F32([1])}, opset=6)
    with pytest.raises(qgemm.Error, match="the attribute 'axis' is not supported"):
        prepare(proto)


def test_the_compiler_names_the_node_too():
    x = np.ones((4, 4), F32)
    proto = model([node("MatMul", "x,x", 'fc "1"')], {"x": x}, outputs='fc "1"')
    (remark,) = prepare(proto, backend="sim").function.remarks
    assert remark.startswith("""node 'fc "1"' (MatMul): remark:""")


def test_bad_models_and_inputs(tmp_path):
    for bad in (b"\xff\xff", tmp_path / "missing.onnx"):
        with pytest.raises(qgemm.Error, match="cannot read the model"):
            prepare(bad)
    proto = model([node("Relu", "x")], {"x": F32([1, 2])})
    with pytest.raises(qgemm.Error, match="expected the device CPU, CUDA or CUDA:N, but got 'TPU'"):
        prepare(proto, "TPU")
    for inputs, message in (
        ([], r"expected the inputs \['x'\], but got 0"),
        ({"z": F32([1, 2])}, r"but got \['z'\]"),
        (np.zeros(2), "input 'x': error: expected float32, but got float64"),
        (F32([1, 2, 3]), r"input 'x': error: expected the shape \[2\], but got \[3\]"),
    ):
        with pytest.raises(qgemm.Error, match=message):
            prepare(proto).run(inputs)


def test_a_model_that_changes_after_prepare():
    x, w = np.ones((1, 2), np.float32), np.ones((2, 2), np.float32)
    graph = model([node("MatMul", "x,w")], {"x": x}, {"w": w}, shapes={"x": ["m", "k"]})
    prepared = prepare(graph)
    assert prepared.function is None
    graph.graph.initializer[0].raw_data = (7 * w).tobytes()
    np.testing.assert_array_equal(prepared.run([x])[0], [[2, 2]])


@pytest.mark.parametrize("kind", ["Gather", "DequantizeLinear", "Neg"])
def test_a_long_chain_of_nodes(kind):
    x, count = np.float32([1, 2, 3]), 2000
    inputs = {"Gather": "{},turn", "DequantizeLinear": "ones,{}", "Neg": "{}"}[kind]
    options = {} if kind == "Neg" else {"axis": 0}
    nodes = [node(kind, inputs.format(f"x{i}"), f"x{i + 1}", **options) for i in range(count)]
    constants = {"turn": np.int32([1, 2, 0]), "ones": np.ones(3, np.int8)}
    (y,) = prepare(model(nodes, {"x0": x}, constants, outputs=f"x{count}")).run([x])
    np.testing.assert_array_equal(y, np.roll(x, -count) if kind == "Gather" else x)


def test_a_misspelt_option():
    x = np.ones(1, np.float32)
    with pytest.raises(qgemm.Error, match="strict or one_kernel, but got stirct"):
        prepare(model([node("Neg", "x")], {"x": x}), stirct=True)
