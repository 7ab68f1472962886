"""Models of `transformers`: tiny random ones, and the first layer of a pretrained one."""

import copy
import functools
import importlib
import weakref
from pathlib import Path

import pytest

import qgemm
from pytorch.tiny_models import make_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")
qt = pytest.importorskip("qgemm.torch")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = torch.tensor([[1, 40, 17]])
QUIET = {"progress": False}


def list_quantized(model):
    return {n: m for n, m in model.named_modules() if isinstance(m, qt.QuantizedLinear)}


def assert_like_decoded(model, original):
    """`original` gets the decoded weights, and then computes the same logits in f32."""
    for name, module in list_quantized(model).items():
        decoded, plain = qgemm.dequantize(module.weight), original.get_submodule(name)
        plain.weight.data = decoded if isinstance(plain, torch.nn.Linear) else decoded.T
    torch.testing.assert_close(model(TOKENS).logits, original(TOKENS).logits, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "options", "linears", "is_fused"),
    [
        ("llama", {"mlp_bias": True, "attention_bias": True}, 7, True),
        ("gemma", {}, 7, True),
        ("llama", {"hidden_act": "mish"}, 7, False),
        ("bitnet", {}, 7, False),
        ("gpt2", {}, 4, False),
    ],
)
def test_quantizing_on_the_spot(kind, options, linears, is_fused):
    original = make_model(kind, **options)
    model = qt.quantize_model(copy.deepcopy(original), "nvfp4", **QUIET)
    assert len(list_quantized(model)) == linears
    assert any(isinstance(module, qt.GatedMLP) for module in model.modules()) == is_fused
    assert_like_decoded(model, original)


def test_an_mlp_that_does_more_stays_unfused():
    llama = type(make_model().model.layers[0].mlp)
    for forward in (
        lambda self, x: llama.forward(self, x) * 2,
        lambda self, x: llama.forward(self, x + 1),
        lambda self, x: self.down_proj(self.gate_proj(x) * self.up_proj(x).flip(-1)),
    ):
        original = make_model()
        original.model.layers[0].mlp.__class__ = type("Odd", (llama,), {"forward": forward})
        assert_like_decoded(
            qt.quantize_model(copy.deepcopy(original), "int8_row", **QUIET), original
        )


def test_skipping_progress_and_compiling(capsys):
    model = qt.quantize_model(make_model(), "int4_1x32", skip=["self_attn.*"])
    assert [name.split(".")[-1] for name in list_quantized(model)] == [
        *("gate_proj", "up_proj", "down_proj", "lm_head")
    ]
    assert "4/4" in capsys.readouterr().err
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(TOKENS).logits, model(TOKENS).logits)


def assert_same_state(model, other):
    state, others = model.state_dict(), other.state_dict()
    assert state.keys() == others.keys()
    for name, tensor in state.items():
        assert tensor.dtype == others[name].dtype
        assert torch.equal(*(t.flatten().view(torch.uint8) for t in (tensor, others[name])))


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_saving_and_loading(tmp_path, kind):
    original = make_model(kind, tie_word_embeddings=True)
    original.save_pretrained(tmp_path / "plain", max_shard_size="30KB")
    model = qt.quantize_model(original, "nvfp4", **QUIET)
    model.save_pretrained(tmp_path / "quantized", max_shard_size="10KB")
    for folder, format in (("plain", "nvfp4"), ("quantized", None)):
        assert len(list((tmp_path / folder).glob("*.safetensors"))) > 1
        options = {"dtype": torch.float32, "device": "cpu", **QUIET}
        loaded = qt.from_pretrained(tmp_path / folder, format, **options)
        assert_same_state(loaded, model)
        assert loaded.lm_head.weight is loaded.get_input_embeddings().weight
        assert torch.equal(loaded(TOKENS).logits, model(TOKENS).logits)
    assert loaded.generate(TOKENS, max_new_tokens=2, do_sample=False).shape == (1, 5)


def test_one_unquantized_linear_is_in_memory_at_a_time(tmp_path, monkeypatch):
    make_model(num_hidden_layers=2).save_pretrained(tmp_path)
    read, seen = qt.Checkpoint.__getitem__, []

    def watch(checkpoint, name):
        assert not any(earlier() is not None for earlier in seen)
        tensor = read(checkpoint, name)
        if "_proj" in name:
            seen.append(weakref.ref(tensor.untyped_storage()))
        return tensor

    monkeypatch.setattr(qt.Checkpoint, "__getitem__", watch)
    qt.from_pretrained(tmp_path, "int8_row", device="cpu", **QUIET)
    assert len(seen) == 14


@pytest.mark.gpu
def test_on_a_gpu(tmp_path):
    make_model(mlp_bias=True).save_pretrained(tmp_path)
    on_cpu, model = (
        qt.from_pretrained(tmp_path, "int4_1x32_bf16", device=device, **QUIET)
        for device in ("cpu", None)
    )
    assert {module.weight.order for module in list_quantized(model).values()} == {"pairs_v1"}
    assert torch.equal(model(TOKENS.cuda()).logits, on_cpu.cuda()(TOKENS.cuda()).logits)
    model.save_pretrained(tmp_path / "again")
    assert_same_state(qt.from_pretrained(tmp_path / "again", **QUIET), model)


def test_a_checkpoint_must_fit_the_model(tmp_path):
    path, state = tmp_path / "model.safetensors", make_model().state_dict()
    norm, bias = "model.norm.weight", "model.layers.0.mlp.up_proj.bias"
    for changes, name, message in [
        ({norm: None}, norm, "expected it for the model, but found none"),
        ({norm: torch.ones(3)}, norm, r"expected shape \(64,\) for the model, but got \(3,\)"),
        ({"extra": torch.ones(3)}, "extra", "expected a place for it in the model"),
        ({bias: torch.ones(96)}, bias, "expected a place for it in the model"),
    ]:
        safetensors.save_file({k: v for k, v in (state | changes).items() if v is not None}, path)
        with pytest.raises(qgemm.Error, match=f"{path}: error: tensor '{name}': {message}"):
            qt.load_checkpoint(make_model(), path, **QUIET)
    safetensors.save_file(state | {bias: torch.zeros(96)}, path)
    assert_same_state(qt.load_checkpoint(make_model(), path, **QUIET), make_model())


@pytest.fixture(scope="module")
def pretrained():
    """The first layer, with the embeddings of a sentence as its whole vocabulary."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        folder = hub.snapshot_download(PRETRAINED, allow_patterns=["*.json", "model.safetensors"])
    except Exception as error:
        pytest.skip(f"cannot get {PRETRAINED}: {type(error).__name__}")
    tokens = transformers.AutoTokenizer.from_pretrained(folder)("The sky is blue").input_ids
    ids = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"))
    config = transformers.AutoConfig.from_pretrained(
        folder, num_hidden_layers=1, vocab_size=len(tokens), **ids
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    state = safetensors.load_file(Path(folder, "model.safetensors"))
    state["model.embed_tokens.weight"] = state["model.embed_tokens.weight"][tokens]
    assert model.load_state_dict(state, strict=False).missing_keys == ["lm_head.weight"]
    return model.eval().requires_grad_(False)


def list_linears(model):
    layers = model.model.layers.named_modules(prefix="model.layers")
    return {name: module for name, module in layers if isinstance(module, torch.nn.Linear)}


def check_against_producer(path, pretrained, decoded, bound=1e-5):
    """Every weight decodes as the producer's does. On a sentence, the layer's output is within
    `bound` times its largest magnitude."""
    options = {"config": pretrained.config, "dtype": torch.float32, "device": "cpu", **QUIET}
    model, theirs = qt.from_pretrained(path, **options), copy.deepcopy(pretrained)
    assert isinstance(model.model.layers[0].mlp, qt.GatedMLP)
    assert decoded.keys() >= list_linears(theirs).keys()
    for name, weight in decoded.items():
        ours = qgemm.dequantize(model.get_submodule(name).weight, weight.dtype)
        torch.testing.assert_close({name: ours}, {name: weight}, rtol=0, atol=0)
        theirs.get_submodule(name).weight.data = weight.float()
    sentence = torch.arange(pretrained.config.vocab_size)[None]
    actual, expected = (m.model(sentence).last_hidden_state for m in (model, theirs))
    assert (actual - expected).abs().max() < bound * expected.abs().max()
    return model


def test_compressed_tensors(pretrained, tmp_path):
    """Each linear has a scheme of its own."""
    ct = pytest.importorskip("compressed_tensors")
    cq = pytest.importorskip("compressed_tensors.quantization")
    utils = pytest.importorskip("compressed_tensors.quantization.utils")
    group = {"strategy": "group", "group_size": 64}
    schemes = {
        "re:.*q_proj": cq.preset_name_to_scheme("NVFP4A16", []).weights,
        "re:.*k_proj": cq.QuantizationArgs(num_bits=8, type="float", strategy="channel"),
        "re:.*v_proj": cq.preset_name_to_scheme("FP8_BLOCK", []).weights,
        "re:.*o_proj": cq.QuantizationArgs(num_bits=8, strategy="channel", symmetric=False),
        "re:.*gate_proj": cq.QuantizationArgs(num_bits=4, symmetric=False, **group),
        "model.layers.0.mlp.up_proj": cq.QuantizationArgs(num_bits=5, **group),
        "Linear": cq.QuantizationArgs(num_bits=4, **group),
    }
    tokens = {"input_activations": cq.preset_name_to_scheme("W8A8", []).input_activations}
    groups = {
        target: cq.QuantizationScheme(
            targets=[target], weights=weights, **tokens if "o_" in target else {}
        )
        for target, weights in schemes.items()
    }
    model = copy.deepcopy(pretrained)
    cq.apply_quantization_config(
        model, cq.QuantizationConfig(config_groups=groups, ignore=["lm_head"])
    )
    for module in list_linears(model).values():
        weights, w = module.quantization_scheme.weights, module.weight
        block = weights.block_structure or (1, weights.group_size or w.shape[1])
        high, low = (
            sign * torch.nn.functional.max_pool2d(sign * w[None], block, ceil_mode=True)[0]
            for sign in (1, -1)
        )
        g = None
        if hasattr(module, "weight_global_scale"):
            g = module.weight_global_scale.data = utils.generate_gparam(w.min(), w.max())
        scales, zeros = utils.calculate_qparams(low, high, weights, g)
        module.weight_scale.data, module.weight_zero_point.data = scales, zeros
    compressor = ct.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)
    compressor.decompress_model(model)

    decoded = {name: module.weight.data for name, module in list_linears(model).items()}
    # The package rounds NVFP4 to bf16 when it decodes, and qgemm multiplies by the exact values.
    check_against_producer(tmp_path, pretrained, decoded, bound=2**-8)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("scheme", ["INT8_SMOOTHQUANT", "FP8_2D_BLOCKWISE_WEIGHT_ONLY"])
def test_modelopts_export(tmp_path, scheme):
    """ModelOpt's own model simulates the weights that it exports."""
    mtq = pytest.importorskip("modelopt.torch.quantization")
    export = pytest.importorskip("modelopt.torch.export")
    theirs = make_model(hidden_size=256, intermediate_size=256, head_dim=128)
    theirs.config.architectures = [type(theirs).__name__]
    mtq.quantize(theirs, getattr(mtq, f"{scheme}_CFG"), lambda model: model(TOKENS))
    simulated = copy.deepcopy(theirs)
    mtq.disable_quantizer(simulated, "*input_quantizer")
    export.export_hf_checkpoint(theirs, export_dir=tmp_path)
    options = {"dtype": torch.float32, "device": "cpu", "activations": False, **QUIET}
    model = qt.from_pretrained(tmp_path, **options)
    actual, expected = model(TOKENS).logits, simulated(TOKENS).logits
    assert (actual - expected).abs().max() < 1e-4 * expected.abs().max()


def test_torchao(pretrained, tmp_path):
    ao = pytest.importorskip("torchao.quantization")
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    nvfp4 = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
    support = pytest.importorskip("torchao.prototype.safetensors.safetensors_support")
    encoders = [
        lambda w: nvfp4.NVFP4Tensor.to_nvfp4(w, 16, torch.tensor(2.0**-8), is_swizzled_scales=True),
        lambda w: ao.Float8Tensor.from_hp(w, granularity=ao.PerRow()),
        lambda w: ao.Int8Tensor.from_hp(w, ao.PerRow()),
        lambda w: mx.MXTensor.to_mx(w, torch.float8_e4m3fn),
        lambda w: mx.MXTensor.to_mx(w, torch.float4_e2m1fn_x2),
        lambda w: ao.IntxUnpackedToInt8Tensor.from_hp(w, (1, 32), torch.int6),
        lambda w: ao.IntxUnpackedToInt8Tensor.from_hp(
            w, (1, 32), torch.int4, mapping_type=ao.MappingType.ASYMMETRIC
        ),
    ]
    state, decoded = pretrained.state_dict(), {}
    del state["lm_head.weight"]
    for (name, module), encode in zip(list_linears(pretrained).items(), encoders, strict=True):
        state[f"{name}.weight"] = tensor = encode(module.weight.data)
        decoded[name] = tensor.dequantize()
    arrays, metadata = support.flatten_tensor_state_dict(state)
    safetensors.save_file(arrays, tmp_path / "model.safetensors", metadata)
    model = check_against_producer(tmp_path, pretrained, decoded)

    for name, module in list_quantized(model).items():
        assert_same_state(qt.QuantizedLinear(qt.from_subclass(state[f"{name}.weight"])), module)


def test_gguf(pretrained, tmp_path):
    gguf = pytest.importorskip("gguf")
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    names, decoded = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1), {}
    for name, parameter in pretrained.named_parameters():
        values, kind = parameter.numpy(), None
        if values.ndim == 2:
            kind = gguf.GGMLQuantizationType["Q4_0" if "mlp" in name or "k_" in name else "Q8_0"]
            values = gguf.quantize(values, kind)
            decoded[name.removesuffix(".weight")] = torch.from_numpy(gguf.dequantize(values, kind))
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp puts row i of a head's first half next to row i of its second.
            values = values[
                [
                    head + i // 2 + i % 2 * 32
                    for head in range(0, len(values), 64)
                    for i in range(64)
                ]
            ]
        writer.add_tensor(names.get_name(name, (".weight",)), values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    decoded["lm_head"] = decoded["model.embed_tokens"]
    model = check_against_producer(tmp_path / "model.gguf", pretrained, decoded)
    assert isinstance(model.model.embed_tokens, qt.QuantizedEmbedding)
    model.save_pretrained(tmp_path)
    options = {"dtype": torch.float32, "device": "cpu", **QUIET}
    assert_same_state(qt.from_pretrained(tmp_path, **options), model)


def test_the_benchmark_decodes_and_checks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    benchmark = importlib.import_module("workloads.models")
    monkeypatch.setattr(benchmark, "PROMPT_TOKENS", 1)
    monkeypatch.setattr(benchmark, "WARM_UP_STEPS", 0)
    case = benchmark.Case("Llama-3-8B", 1, 1, "fp8_row", "qgemm")
    with torch.no_grad():
        model = benchmark.build(case, None, True, False)

    @torch.no_grad()
    def measure(format, of_logits=1, of_mlp=1):
        def run(step, *arguments):
            with model.model.layers[0].mlp.register_forward_hook(lambda *a: a[-1] * of_mlp):
                logits, *others = step(*arguments)
            return logits * of_logits, *others

        monkeypatch.setattr(torch, "compile", lambda step, **_: functools.partial(run, step))
        return benchmark.measure(case._replace(format=format), model, 1)

    assert measure("fp8_row")[2:4] == (0, 0)
    with pytest.raises(RuntimeError, match="the logits differ"):
        measure("fp8_row", of_logits=1.2)
    for fault in ({"of_logits": 1.05}, {"of_mlp": 1.05}):
        with pytest.raises(RuntimeError, match="a layer differs"):
            measure("fp8_row/fp8_row", **fault)
