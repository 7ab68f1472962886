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
    for name in ("Q4_0", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "MXFP4", "F16", "BF16"):
        elements, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
        data = torch.randint(256, (2, 3, 512 // elements, size), dtype=torch.uint8).numpy()
        # Keeps the scales finite.
        data[..., {"Q6_K": [-1], "MXFP4": [0], "Q4_K": [1, 3], "Q5_K": [1, 3]}.get(name, [1])] &= (
            0xBF
        )
        tensors[name] = data.reshape(2, 3, -1), name
    write_gguf(tmp_path / "w.gguf", tensors, split_max_tensors=5)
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
    path, block = tmp_path / "w.gguf", np.zeros((4, 20), np.uint8)
    write_gguf(path, {"first": (block, "Q4_1"), "second": (block, "Q4_1")})
    assert re.fullmatch(f"{path}: error: tensor 'first': .* but got 'Q4_1'", refusal(path, "first"))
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
        (scaled, "modelopt", {"quant_algo": "W4A16_AWQ"}, "but got 'W4A16_AWQ'"),
        (scaled, "modelopt", {"quant_algo": "NVFP4"}, "expected its 'weight_scale_2'"),
        (scaled, "compressed-tensors", {"transform_config": {"a": 1}}, "no transform_config"),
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
