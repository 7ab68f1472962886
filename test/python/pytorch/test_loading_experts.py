"""Checkpoints whose weights a model stacks or cuts, against the same model with decoded ones."""

import itertools
import json

import pytest

import qgemm
from pytorch.test_checkpoints import pack_rows
from pytorch.tiny_models import make_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")
qt = pytest.importorskip("qgemm.torch")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
TOKENS = torch.tensor([[1, 40, 17, 5]])
OPTIONS = {"dtype": torch.float32, "device": "cpu", "progress": False}
# Experts are stacked by number, in which 10 follows 9.
MOE = {"num_experts_per_tok": 2, "moe_intermediate_size": 32, "num_experts": 11}
E4M3 = torch.float8_e4m3fn
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
E2M1 = torch.cat([E2M1, -E2M1])


def spread(scales, rows, columns):
    return scales.float().repeat_interleave(rows, -2).repeat_interleave(columns, -1)


# Each of these draws the arrays of a weight, and returns them with its values.


def draw_fp8(*shape):
    codes = torch.randn(shape).to(E4M3)
    scales = torch.rand(*shape[:-2], shape[-2] // 16, shape[-1] // 16) / 2
    return {"weight": codes, "weight_scale_inv": scales}, codes.float() * spread(scales, 16, 16)


def draw_fp8_tensor(n, k):
    codes, scale = torch.randn(n, k).to(E4M3), torch.rand(()) / 2
    return {"weight": codes, "weight_scale": scale}, codes.float() * scale


def draw_nvfp4(n, k):
    codes, scales, g = (
        torch.randint(16, (n, k)),
        torch.rand(n, k // 16).to(E4M3),
        torch.rand(()) / 4,
    )
    data = (codes[:, ::2] | codes[:, 1::2] << 4).byte()
    arrays = {"weight": data, "weight_scale": scales, "weight_scale_2": g}
    return arrays, E2M1[codes] * spread(scales, 1, 16) * g


def draw_gptq(n, k, groups=None):
    codes, zeros = torch.randint(16, (n, k)), torch.randint(1, 16, (n, k // 16))
    scales = (torch.rand(n, k // 16) / 16).half()
    groups = torch.arange(k) // 16 if groups is None else groups
    arrays = {"qweight": pack_rows(codes, 4).T, "qzeros": pack_rows(zeros.T - 1, 4)}
    arrays |= {"scales": scales.T, "g_idx": groups.int(), "bias": torch.zeros(n)}
    return arrays, (codes - zeros[:, groups]) * scales.float()[:, groups]


def draw_reordered(n, k):
    return draw_gptq(n, k, torch.randperm(k) // 16)


def draw_awq(n, k):
    codes, zeros = torch.randint(16, (n, k)), torch.randint(16, (n, k // 16))
    scales = (torch.rand(n, k // 16) / 16).half()
    order = [word + row for word in range(0, n, 8) for row in (0, 2, 4, 6, 1, 3, 5, 7)]
    arrays = {"qweight": pack_rows(codes[order].T, 4), "qzeros": pack_rows(zeros[order].T, 4)}
    values = (codes - spread(zeros, 1, 16)) * spread(scales, 1, 16)
    return arrays | {"scales": scales.T}, values


BLOCKS = {"quant_method": "fp8", "weight_block_size": [16, 16]}
GROUPS = {"bits": 4, "group_size": 16}


def write(folder, model, config, replace, **saving):
    """`replace` returns the arrays and the values for a stored tensor, or None. The result is the
    model of those values."""
    model.save_pretrained(folder, **saving)
    path = folder / "model.safetensors"
    plain, stored = safetensors.load_file(path), {}
    for name, tensor in plain.items():
        arrays, plain[name] = replace(name, tensor) or ({name: tensor}, tensor)
        stored |= arrays
    safetensors.save_file({k: v.contiguous() for k, v in plain.items()}, path)
    expected = transformers.AutoModelForCausalLM.from_pretrained(folder, disable_mmap=True)
    safetensors.save_file({k: v.contiguous() for k, v in stored.items()}, path)
    whole = json.loads((folder / "config.json").read_text()) | {"quantization_config": config}
    (folder / "config.json").write_text(json.dumps(whole))
    return expected


def in_layers(draw):
    def replace(name, tensor):
        if tensor.ndim == 2 and ".layers." in name:
            arrays, values = draw(*tensor.shape)
            return {name.removesuffix("weight") + k: v for k, v in arrays.items()}, values

    return lambda name, tensor: None if name.endswith("gate.weight") else replace(name, tensor)


@torch.no_grad()
def check(folder, expected, kind=qt.QuantizedExperts):
    model = qt.from_pretrained(folder, activations=False, **OPTIONS)
    assert any(isinstance(module, kind) for module in model.modules())
    logits = model(TOKENS).logits
    torch.testing.assert_close(logits, expected(TOKENS).logits, rtol=1e-4, atol=1e-4)
    model.save_pretrained(folder / "again")
    again = transformers.AutoModelForCausalLM.from_pretrained(folder / "again")
    torch.testing.assert_close(again(TOKENS).logits, logits)
    return model


@pytest.mark.parametrize(
    ("kind", "draw", "config"),
    [
        ("qwen3_moe", draw_fp8, BLOCKS),
        ("mixtral", draw_fp8_tensor, {"quant_method": "fp8"}),
        ("qwen3_moe", draw_nvfp4, {"quant_method": "modelopt", "quant_algo": "NVFP4"}),
        ("mixtral", draw_gptq, {"quant_method": "gptq", **GROUPS}),
        ("qwen3_moe", draw_awq, {"quant_method": "awq", **GROUPS}),
    ],
)
def test_experts_one_by_one(tmp_path, kind, draw, config):
    model = make_model(kind, **MOE if kind == "qwen3_moe" else {"num_local_experts": 3})
    check(tmp_path, write(tmp_path, model, config, in_layers(draw)))


def test_experts_with_orders_of_their_own_are_decoded(tmp_path, capsys):
    model, config = make_model("mixtral", num_local_experts=3), {"quant_method": "gptq", **GROUPS}
    check(tmp_path, write(tmp_path, model, config, in_layers(draw_reordered)), qt.QuantizedLinear)
    qt.from_pretrained(tmp_path, device="cpu")
    assert "Left alone (decoded, since" in capsys.readouterr().err


def test_a_missing_expert_is_named(tmp_path):
    write(tmp_path, make_model("qwen3_moe", **MOE), BLOCKS, in_layers(draw_fp8))
    state = safetensors.load_file(path := tmp_path / "model.safetensors")
    safetensors.save_file({k: v.clone() for k, v in state.items() if ".3.up" not in k}, path)
    with pytest.raises(qgemm.Error, match=f"{path}: error: tensor 'model.layers.0.mlp.experts"):
        qt.from_pretrained(tmp_path, **OPTIONS)


@pytest.mark.parametrize(
    ("kind", "holder"), [("qwen3_moe", "QuantizedExperts"), ("gpt_oss", "QuantizedLinear")]
)
def test_stacked_fp8(tmp_path, kind, holder):
    """gpt-oss has K before N, where square matrices would hide a mistake."""

    def replace(name, tensor):
        if tensor.ndim != 3:
            return in_layers(draw_fp8)(name, tensor) if "attn" in name else None
        arrays, values = draw_fp8(*tensor.shape)
        return {name: arrays["weight"], f"{name}_scale_inv": arrays["weight_scale_inv"]}, values

    sizes = {"num_local_experts": 4, "intermediate_size": 64} if kind == "gpt_oss" else MOE
    model = make_model(kind, **sizes)
    expected = write(tmp_path, model, BLOCKS, replace, save_original_format=False)
    check(tmp_path, expected, getattr(qt, holder))


def test_stacked_fp8_with_a_scale_for_each_expert(tmp_path):
    def replace(name, tensor):
        if tensor.ndim == 3:
            codes, scales = tensor.to(E4M3), torch.rand(len(tensor), 1, 1)
            arrays = {name: codes, f"{name}_scale_inv": scales}
            return arrays | {
                f"{name}_activation_scale": scales.flatten() + 1
            }, codes.float() * scales

    config = {"quant_method": "fp8", "weight_block_size": None, "activation_scheme": "static"}
    model = make_model("qwen3_moe", **MOE)
    check(tmp_path, write(tmp_path, model, config, replace, save_original_format=False))


def test_experts_get_the_activations_of_the_checkpoint(tmp_path):
    write(tmp_path, make_model("qwen3_moe", **MOE), BLOCKS, in_layers(draw_fp8))
    experts, x = (
        qt.from_pretrained(tmp_path, **OPTIONS).model.layers[0].mlp.experts,
        torch.randn(3, 64),
    )

    def multiply(x, weights):
        scales = spread(x.view(3, -1, 16).abs().amax(2) / 448, 1, 16)
        return (x / scales).to(E4M3).float() * scales @ weights.clone()[10].T

    gate, up = multiply(x, experts.gate_up_proj).chunk(2, 1)
    expected = multiply(torch.nn.functional.silu(gate) * up, experts.down_proj)
    actual = experts(x, torch.full((3, 1), 10), torch.ones(3, 1))
    assert (actual - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("is_quantized", [True, False])
def test_llama_4(tmp_path, is_quantized):
    """The model stacks its experts with K before N, and quantizers store them one by one."""

    def replace(name, tensor):
        if tensor.ndim != 3:
            return None
        owner, _, last = name.rpartition(".")
        parts, arrays, stack = last.split("_")[:-1], {}, []
        for expert, part in itertools.product(range(len(tensor)), parts):
            own, values = draw_fp8(64, 64)
            own = own if is_quantized else {"weight": values}
            arrays |= {f"{owner}.{expert}.{part}_proj.{role}": v for role, v in own.items()}
            stack.append(values)
        return arrays, torch.cat(stack).view(len(tensor), -1, 64).mT

    model = make_model("llama4_text", num_local_experts=11, intermediate_size=64)
    kind = qt.QuantizedExperts if is_quantized else torch.nn.Linear
    check(tmp_path, write(tmp_path, model, BLOCKS, replace), kind)


def test_gpt_oss(tmp_path):
    def replace(name, tensor):
        if tensor.ndim == 3:
            experts, k, n = tensor.shape
            codes = torch.randint(16, (experts, n, k // 32, 32))
            scales = torch.randint(122, 126, (experts, n, k // 32))
            blocks = (codes[..., ::2] | codes[..., 1::2] << 4).byte()
            values = (E2M1[codes] * 2.0 ** (scales[..., None] - 127)).flatten(2).mT
            return {f"{name}_blocks": blocks, f"{name}_scales": scales.byte()}, values

    model = make_model("gpt_oss", num_local_experts=4, intermediate_size=64)
    check(tmp_path, write(tmp_path, model, {"quant_method": "mxfp4"}, replace))


def test_quantizing_experts_while_loading(tmp_path):
    (original := make_model("qwen3_moe", **MOE)).save_pretrained(tmp_path)
    model = qt.from_pretrained(tmp_path, "nvfp4", **OPTIONS)
    assert isinstance(model.model.layers[0].mlp.experts, qt.QuantizedExperts)
    expected = qt.quantize_model(original, "nvfp4", progress=False)
    assert torch.equal(model(TOKENS).logits, expected(TOKENS).logits)


@pytest.mark.parametrize("heads", [1, 4])
def test_a_weight_that_the_model_cuts(tmp_path, monkeypatch, heads):
    """With one head, the cut goes through a block."""
    from transformers import conversion_mapping
    from transformers import core_model_loading as core

    def convert(name):
        halves = ["k_proj.weight", "v_proj.weight"]
        cut = core.WeightConverter("kv_proj.weight", halves, [core.Chunk(0)])
        return {"llama": [cut], "legacy": []}.get(name)

    monkeypatch.setattr(conversion_mapping, "get_checkpoint_conversion_mapping", convert)
    model = make_model(head_dim=8, num_key_value_heads=heads)
    loaded = check(tmp_path, write(tmp_path, model, BLOCKS, in_layers(draw_fp8)), qt.GatedMLP)
    assert "model.layers.0.self_attn.kv_proj.weight" in qt.Checkpoint(tmp_path)
    rows = loaded.model.layers[0].self_attn.v_proj.weight.format.block[0]
    assert rows == (1 if heads == 1 else 16)


@pytest.mark.gpu
def test_on_a_gpu(tmp_path):
    config = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
    expected = write(tmp_path, make_model("qwen3_moe", **MOE), config, in_layers(draw_nvfp4))
    model = qt.from_pretrained(tmp_path, dtype=torch.float32, progress=False)
    assert all(tensor.is_cuda for tensor in (*model.parameters(), *model.buffers()))
    logits = model(TOKENS.cuda()).logits.cpu()
    torch.testing.assert_close(logits, expected(TOKENS).logits, rtol=1e-3, atol=1e-3)
