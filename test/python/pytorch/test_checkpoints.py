"""Files as their producers write them. test_models.py has those of a real model."""

import json
import re

import numpy as np
import pytest

import qgemm

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")
qt = pytest.importorskip("qgemm.torch")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
E4M3 = torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def seed_and_small_pieces(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("qgemm.torch.checkpoints._bits._PIECE_BYTES", 300)


@pytest.fixture
def save(tmp_path):
    """Writes the arrays of the layer `fc` and a config, and opens them."""

    def write(arrays, **config):
        stored = {f"fc.{role}": array.contiguous() for role, array in arrays.items()}
        safetensors.save_file(stored, tmp_path / "model.safetensors")
        (tmp_path / "config.json").write_text(json.dumps({"quantization_config": config}))
        return qt.Checkpoint(tmp_path)

    return write


def decode(weight):
    """With the columns in their first order."""
    values = qgemm.dequantize(weight.quantized, backend="eval")
    return values if weight.input_order is None else values[:, weight.input_order.argsort()]


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, torch.as_tensor(expected).float(), rtol=0, atol=0)


def pack_rows(fields, bits):
    """Each row as a stream of bits in int32 words, by arithmetic on Python's integers."""
    rows = []
    for row in fields.tolist():
        number = sum(field << bits * index for index, field in enumerate(row))
        rows.append(np.frombuffer(number.to_bytes(len(row) * bits // 8, "little"), np.int32))
    return torch.from_numpy(np.stack(rows))


def words(shape, value):
    return torch.full(shape, value, dtype=torch.int64).to(torch.int32)


@pytest.mark.parametrize(
    ("config", "zeros", "expected"),
    [
        ({"quant_method": "gptq"}, 0x77777777, 64),
        ({"quant_method": "gptq", "checkpoint_format": "gptq_v2"}, 0x88888888, 64),
        ({"quant_method": "gptq", "checkpoint_format": "gptq_v2"}, 0, 576),
        ({"quant_method": "awq", "version": "GEMM"}, 0, 576),
        ({"quant_method": "gptq"}, 0xFFFFFFFF, 576),
        ({"quant_method": "gptq", "meta": {"quantizer": ["gptqmodel:2"]}}, -0x11111111, 576),
    ],
)
def test_zero_points_are_neither_off_by_one_nor_wrapped(save, config, zeros, expected):
    arrays = {
        "qweight": words((128, 1) if config["quant_method"] == "awq" else (16, 8), 0x99999999),
        "qzeros": words((1, 1), zeros),
        "scales": torch.full((1, 8), 0.5, dtype=torch.float16),
    }
    linear = qt.QuantizedLinear(save(arrays, bits=4, group_size=128, **config)["fc.weight"])
    assert linear(torch.ones(128, dtype=torch.float16)).tolist() == [expected] * 8


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("version", ["gptq", "gptq_v2"])
def test_gptq_with_reordered_groups(save, bits, version):
    codes, zeros = torch.randint(1 << bits, (32, 96)), torch.randint(1, 1 << bits, (32, 3))
    scales, groups = torch.rand(32, 3).half(), torch.randperm(96) // 32
    arrays = {
        "qweight": pack_rows(codes, bits).T,
        "qzeros": pack_rows(zeros.T - int(version == "gptq"), bits),
        "scales": scales.T,
        "g_idx": groups.int(),
    }
    config = {"quant_method": "gptq", "bits": bits, "group_size": 32, "checkpoint_format": version}
    weight = save(arrays, **config)["fc.weight"]
    expected = (codes - zeros[:, groups]) * scales.float()[:, groups]
    assert_equal(decode(weight), expected)
    assert_equal(qt.QuantizedLinear(weight)(torch.eye(96)[:4]), expected.T[:4])

    arrays["g_idx"][groups == 1] = 0
    with pytest.raises(qgemm.Error, match="a g_idx that puts 96 columns in groups of 32"):
        save(arrays, **config)["fc.weight"]


def test_awq(save):
    codes, zeros, scales = (
        torch.randint(16, (16, 64)),
        torch.randint(16, (16, 2)),
        torch.rand(16, 2),
    )
    order = [8 * word + n for word in range(2) for n in (0, 2, 4, 6, 1, 3, 5, 7)]
    assert pack_rows(torch.tensor([order[:8]]), 4) == 0x75316420
    arrays = {"qweight": pack_rows(codes[order].T, 4), "qzeros": pack_rows(zeros[order].T, 4)}
    checkpoint = save(arrays | {"scales": scales.T}, quant_method="awq", bits=4, group_size=32)
    groups = torch.arange(64) // 32
    assert_equal(decode(checkpoint["fc.weight"]), (codes - zeros[:, groups]) * scales[:, groups])


def test_deepseek_with_partial_blocks_outlives_its_file(save, tmp_path):
    codes, scales = torch.randn(130, 160).to(E4M3), torch.rand(2, 2)
    arrays = {"weight": codes, "weight_scale_inv": scales}
    weight = save(arrays, quant_method="fp8", weight_block_size=[128, 128])["fc.weight"]
    file = tmp_path / "model.safetensors"
    file.write_bytes(bytes(file.stat().st_size))
    assert_equal(decode(weight), codes.float() * scales.kron(torch.ones(128, 128))[:130, :160])


@pytest.mark.parametrize("name", ["gate_up_proj_", "mlp1_weight."])
def test_gpt_oss(save, name):
    mxfp4 = pytest.importorskip("transformers.integrations.mxfp4")
    blocks = torch.randint(256, (2, 4, 3, 16), dtype=torch.uint8)
    scales = torch.randint(120, 130, (2, 4, 3), dtype=torch.uint8)
    checkpoint = save({f"{name}blocks": blocks, f"{name}scales": scales}, quant_method="mxfp4")
    expected = mxfp4.convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    assert_equal(decode(checkpoint[f"fc.{name[:-1]}"]), expected.transpose(1, 2))


def test_modelopt(save):
    qtensor = pytest.importorskip("modelopt.torch.quantization.qtensor")
    w = torch.randn(128, 256)

    q, scales, g = qtensor.NVFP4QTensor.quantize(w, 16)
    arrays = {"weight": q._quantized_data, "weight_scale": scales, "weight_scale_2": g}
    checkpoint = save(
        arrays | {"input_scale": g.clone()}, quant_method="modelopt", quant_algo="NVFP4"
    )
    expected = q.dequantize(scale=scales, double_scale=g, block_sizes={-1: 16})
    # It rounds the product of the two scales, and then the result.
    torch.testing.assert_close(decode(checkpoint["fc.weight"]), expected, rtol=3 * 2**-24, atol=0)

    for algorithm, kind, options in [
        ("FP8", qtensor.FP8QTensor, {}),
        ("FP8_PER_CHANNEL_PER_TOKEN", qtensor.FP8QTensor, {"axis": 0}),
        ("FP8_PB_WO", qtensor.FP8QTensor, {"block_sizes": {-1: 128, -2: 128}}),
        ("W8A8_SQ_PER_CHANNEL", qtensor.INT8QTensor, {"axis": 0}),
    ]:
        q, scales = kind.quantize(w, **options)
        arrays = {"weight": q._quantized_data, "weight_scale": scales, "pre_quant_scale": w[0]}
        weight = save(arrays, quant_method="modelopt", quant_algo=algorithm)["fc.weight"]
        assert_equal(
            decode(weight), q.dequantize(scale=scales, block_sizes=options.get("block_sizes"))
        )
        assert_equal(weight.input_scales, w[0])


@pytest.mark.parametrize("bits", [4, 5, 6])
def test_executorch(bits):
    group = 16 if bits == 6 else 32
    codes, k = torch.randint(1 << bits, (3, 512)), torch.arange(512)
    low = (codes[:, ::2] & 15 | (codes[:, 1::2] & 15) << 4).to(torch.uint8)
    byte, shift = k // 8, 4 * (k % 2) + k % 8 // 2
    if bits == 6:
        byte, shift = 8 * (k // 32) + 4 * (k % 2) + k % 32 // 8, 2 * (k % 8 // 2)
    high = torch.zeros(3, 128, dtype=torch.int64).index_add(1, byte, codes >> 4 << shift)
    scales, zeros = torch.randint(256, (2, 3, 512 // group), dtype=torch.uint8)
    steps, zero_steps = torch.rand(2, 3, 2).half() / 16
    fields = {"qdata": low} if bits == 4 else {"ql": low, "qh": high[:, : 64 * (bits - 4)].byte()}
    if bits == 6:
        scales, zero = scales.view(torch.int8), 32
        fields |= {"scale": scales, "steps": steps}
    else:
        zero = zeros[:, k // group] * zero_steps.float()[:, k // 256]
        fields |= {"scale": scales, "scale_step": steps}
        fields |= {"zero_point": zeros, "zero_point_step": zero_steps}
    name = "CudaCoalescedInt4Tensor" if bits == 4 else f"CudaDp4aPlanarInt{bits}Tensor"
    tensor = type(name, (), {})()
    vars(tensor).update(fields, block_size=[1, group])
    expected = (codes - zero) * (scales[:, k // group] * steps.float()[:, k // 256])
    assert_equal(decode(qt.from_subclass(tensor)), expected)

    del tensor.scale
    with pytest.raises(qgemm.Error, match=f"expected its 'scale', which every {name} has"):
        qt.from_subclass(tensor)


def write_gguf(path, tensors, **options):
    gguf = pytest.importorskip("gguf")
    writer = gguf.GGUFWriter(path, "llama", **options)
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_gguf_in_shards(tmp_path):
    """Random bytes reach every field. The package cannot encode the K types."""
    gguf, tensors = pytest.importorskip("gguf"), {}
    # Each type, and the high bytes of its scales.
    kinds = dict.fromkeys(("Q4_0", "Q5_0", "Q8_0", "IQ4_NL", "F16", "BF16"), (1,))
    kinds |= dict.fromkeys(("Q4_1", "Q5_1", "Q4_K", "Q5_K"), (1, 3))
    kinds |= {"Q2_K": (-3, -1), "Q3_K": (-1,), "Q6_K": (-1,), "MXFP4": (0,)}
    for name, high_bytes in kinds.items():
        elements, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
        data = torch.randint(256, (2, 3, 512 // elements, size), dtype=torch.uint8).numpy()
        # Keeps the scales finite.
        data[..., high_bytes] &= 0xBF
        tensors[name] = data.reshape(2, 3, -1), name
    write_gguf(tmp_path / "w.gguf", tensors, split_max_tensors=8)
    checkpoint = qt.Checkpoint(tmp_path / "w-00001-of-00002.gguf")
    assert list(checkpoint) == list(tensors)
    for name, value in checkpoint.items():
        expected = gguf.dequantize(tensors[name][0], gguf.GGMLQuantizationType[name])
        assert_equal(decode(value) if isinstance(value, qt.Weight) else value.float(), expected)


def refusal(path, name=None):
    with pytest.raises(qgemm.Error) as caught:
        qt.Checkpoint(path)[name]
    return str(caught.value)


def test_damaged_gguf(tmp_path):
    path, block = tmp_path / "w.gguf", np.zeros((2, 40), np.uint8)
    write_gguf(path, {"first": (block, "Q8_1"), "second": (block, "Q8_1")})
    assert re.fullmatch(f"{path}: error: tensor 'first': .* but got 'Q8_1'", refusal(path, "first"))
    intact = path.read_bytes()
    path.write_bytes(intact[:-40])
    assert f"{path}: error: tensor 'second': expected a file of at least" in refusal(path)
    for size in range(0, len(intact) - 40, 3):
        path.write_bytes(intact[:size])
        assert refusal(path).startswith(f"{path}: error: ")


def test_a_weight_may_span_shards(save, tmp_path):
    codes = torch.randn(4, 8).to(E4M3)
    save({}, quant_method="fp8")
    arrays = {"fc.weight": codes, "fc.weight_scale": torch.tensor(0.75)}
    index = {name: f"{number}.safetensors" for number, name in enumerate(arrays)}
    for name, file in index.items():
        safetensors.save_file({name: arrays[name]}, tmp_path / file)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    assert_equal(decode(qt.Checkpoint(tmp_path)["fc.weight"]), codes.float() * 0.75)

    second = tmp_path / "1.safetensors"
    second.write_bytes(second.read_bytes()[:-1])
    assert f"{second}: error: tensor 'fc.weight_scale': expected a file of" in refusal(tmp_path)
    second.write_bytes(second.read_bytes()[:20])
    assert f"{second}: error: cannot read the file" in refusal(tmp_path)
    safetensors.save_file({}, second)
    assert f"{second}: error: tensor 'fc.weight_scale': expected it here" in refusal(tmp_path)
    second.unlink()
    assert f"{second}: error: cannot read the file" in refusal(tmp_path)


def test_errors_name_the_file_and_the_tensor(save, tmp_path):
    plain = {"weight": torch.ones(4, 8).to(E4M3)}
    scaled = plain | {"weight_scale": torch.ones(())}
    gptq = {"qweight": words((1, 8), 0), "qzeros": words((1, 1), 0), "scales": torch.ones(1, 8)}
    for arrays, method, config, message in [
        (plain, "fp8", {}, "expected its 'weight_scale_inv', but found none"),
        (plain, None, {}, "expected the quant_method in config.json to be one of"),
        (scaled, "hqq", {}, "but got 'hqq'"),
        (scaled, "fp8", {"weight_block_size": [2, 2]}, "expected scales of shape (2, 4)"),
        (scaled | {"weight_mask": torch.ones(1)}, "fp8", {}, "but got ['weight_mask']"),
        (scaled, "modelopt", {"quant_algo": "NVFP4_SVD"}, "but got 'NVFP4_SVD'"),
        (scaled, "modelopt", {"quant_algo": "NVFP4"}, "expected its 'weight_scale_2'"),
        (scaled, "compressed-tensors", {"transform_config": {"a": 1}}, "but got 'a'"),
        (scaled, "compressed-tensors", {"config_groups": 3}, "cannot make sense of it"),
        (gptq, "gptq", {"bits": 4}, "expected 'group_size' in the quantization config"),
        (gptq, "gptq", {"bits": 8, "group_size": -1}, "rows of 2 integers for 8 fields of 8 bits"),
        (gptq, "gptq", {"checkpoint_format": "marlin"}, "but got 'marlin'"),
        (gptq, "awq", {"version": "gemv"}, "but got 'gemv'"),
    ]:
        save(arrays, quant_method=method, **config)
        found = refusal(tmp_path, "fc.weight")
        assert found.startswith(f"{tmp_path}/model.safetensors: error: tensor 'fc.weight': ")
        assert message in found
    (tmp_path / "config.json").write_text("{")
    assert f"{tmp_path}/config.json: error: expected a JSON object" in refusal(tmp_path)
    assert "found no such file" in refusal(tmp_path / "absent")


GPTQ = {"qweight": words((1, 8), 0), "qzeros": words((1, 1), 0), "scales": torch.ones(1, 8)}
FP8 = {"weight": torch.ones(4, 8).to(E4M3), "weight_scale": torch.ones(())}
FLOATS = {"type": "float", "num_bits": 8, "strategy": "tensor"}


def groups(**group):
    return {"config_groups": {"a": {"targets": ["Linear"], "weights": FLOATS, **group}}}


@pytest.mark.parametrize(
    ("arrays", "method", "config", "message"),
    [
        (GPTQ, "gptq", {"rotation": "hadamard"}, "expected no rotation"),
        (GPTQ, "gptq", {"adapter": {"name": "lora"}}, "expected no adapter"),
        (GPTQ, "gptq", {"is_marlin_format": True}, "is_marlin_format to be False"),
        (GPTQ, "gptq", {"format": "gptq_p"}, "but got 'gptq_p'"),
        (GPTQ, "gptq", {"desc_act": True}, "expected its 'g_idx'"),
        (GPTQ, "gptq", {"dynamic": {"-:fc": {}}}, "expected it unquantized"),
        (GPTQ, "gptq", {"dynamic": {"fc": {"shift": 2}}}, "got 'shift', which might change"),
        (GPTQ, "awq", {"backend": "llm-awq"}, "'llm-awq'"),
        (FP8, "fp8", {"novel": False}, "got 'novel', which might change"),
        (FP8, "fp8", {"activation_scheme": "static"}, "expected its 'activation_scale'"),
        (FP8, "fp8", {"weight_scale_semantics": "direct"}, "but got 'direct'"),
        (FP8, "modelopt", {"quant_algo": "FP8", "has_zero_point": True}, "has_zero_point to be"),
        (FP8, "modelopt", {"quant_algo": "FP8", "lora_rank": 8}, "got 'lora_rank'"),
        (FP8, "compressed-tensors", groups(output_activations=FLOATS), "no output_activations"),
        (FP8, "compressed-tensors", groups(weights=FLOATS | {"type": "codebook"}), "'codebook'"),
        (FP8, "compressed-tensors", groups() | {"format": "marlin-24"}, "'marlin-24'"),
        (FP8, "compressed-tensors", {"sparsity_config": {"format": "sparse-bitmask"}}, "bitmask"),
    ],
)
def test_keys_that_may_change_the_math_are_refused(save, tmp_path, arrays, method, config, message):
    sizes = {"bits": 4, "group_size": 8} if arrays is GPTQ else {}
    save(arrays, quant_method=method, **sizes | config)
    assert message in refusal(tmp_path, "fc.weight")


@pytest.mark.parametrize(
    ("method", "shape", "spread"),
    [("tensor", (), (8, 16)), ("row", (8,), (1, 16)), ("block", (2, 2), (4, 8))],
)
def test_gptqmodel_divides_by_its_fp8_scales(save, method, shape, spread):
    codes, divisors = torch.randn(8, 16).to(E4M3), 2.0 ** torch.randint(1, 12, shape)
    config = {"weight_scale_method": method, "weight_scale_semantics": "inverse", "bits": 8}
    config |= {"weight_block_size": [4, 8]} if method == "block" else {}
    checkpoint = save({"weight": codes, "weight_scale_inv": divisors}, quant_method="fp8", **config)
    each = divisors.reshape(8 // spread[0], -1).kron(torch.ones(spread))
    assert_equal(decode(checkpoint["fc.weight"]), codes.float() / each)


def test_fp8_with_static_activations_and_the_default_block(save):
    codes, scales = torch.randn(256, 128).to(E4M3), torch.rand(2, 1)
    arrays = {"weight": codes, "weight_scale_inv": scales, "activation_scale": torch.tensor(0.25)}
    weight = save(arrays, quant_method="fp8", activation_scheme="static")["fc.weight"]
    assert_equal(decode(weight), w := codes.float() * scales.kron(torch.ones(128, 128)))
    x = torch.randn(3, 128)
    expected = (x / 0.25).to(E4M3).float() * 0.25 @ w.T
    torch.testing.assert_close(qt.QuantizedLinear(weight)(x), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("first", "second", "winner"),
    [("re:fc", "re:f.*", 1), ("re:.*", "re:fc", 0), ("Linear", "Linear", 1), ("fc", "re:.*", 0)],
)
def test_targets_that_overlap_resolve_as_in_compressed_tensors(save, first, second, winner):
    """The groups differ in their activations alone, so no shape tells them apart."""
    cq = pytest.importorskip("compressed_tensors.quantization")
    tokens = FLOATS | {"strategy": "token", "dynamic": True}
    config = {
        "a": {"targets": [first], "weights": FLOATS},
        "b": {"targets": [second], "weights": FLOATS, "input_activations": tokens},
    }
    model = torch.nn.ModuleDict({"fc": torch.nn.Linear(8, 4)})
    cq.apply_quantization_config(model, cq.QuantizationConfig(config_groups=config))
    assert (model.fc.quantization_scheme.input_activations is not None) == winner
    weight = save(FP8, quant_method="compressed-tensors", config_groups=config)["fc.weight"]
    assert (weight.activations is not None) == winner


def test_a_transposed_tensor_of_torchao_is_refused():
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    tensor = mx.MXTensor.to_mx(torch.randn(128, 128), E4M3, 32, is_swizzled_scales=True)
    with pytest.raises(qgemm.Error, match="but got a transposed tensor"):
        qt.from_subclass(tensor.t())
    assert_equal(decode(qt.from_subclass(tensor.t().t())), tensor.dequantize(torch.float32))


@pytest.mark.parametrize("kind", ["nf4", "fp4"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_bitsandbytes(save, kind, is_nested):
    bnb = pytest.importorskip("bitsandbytes.functional")
    data, state = bnb.quantize_4bit(
        torch.randn(96, 224), quant_type=kind, compress_statistics=is_nested
    )
    arrays = {f"weight.{name}": array for name, array in state.as_dict(packed=True).items()}
    checkpoint = save(arrays | {"weight": data}, quant_method="bitsandbytes", load_in_4bit=True)
    weight, values = checkpoint["fc.weight"], bnb.dequantize_4bit(data, state)
    assert_equal(decode(weight), values)
    assert weight.quantized.data.nbytes == data.nbytes
    x = torch.eye(224, dtype=torch.bfloat16)
    assert torch.equal(qt.QuantizedLinear(weight)(x), values.T.bfloat16())


def test_stray_files_and_pointers(save, tmp_path):
    save(FP8, quant_method="fp8")
    (tmp_path / "._model.safetensors").write_bytes(b"\0\5\26\7\0\2\0\0Mac OS X")
    (tmp_path / "quantize_config.json").write_text("{}")
    (tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4"}}')
    assert_equal(decode(qt.Checkpoint(tmp_path)["fc.weight"]), torch.ones(4, 8))
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    (tmp_path / "model.safetensors").write_text(pointer)
    assert "model.safetensors: error: expected weights, but got a Git LFS" in refusal(tmp_path)
    pytest.importorskip("gguf")
    (tmp_path / "model.gguf").write_text(pointer)
    assert "Git LFS pointer" in refusal(tmp_path / "model.gguf")


def test_plain_tensors_keep_names_that_schemes_use(save):
    arrays = dict.fromkeys(("weight", "weight_g", "scales", "input_scale"))
    assert set(save({role: torch.ones(2) for role in arrays})) == {f"fc.{role}" for role in arrays}
