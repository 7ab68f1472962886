"""Layers as loaded against their producers' own `forward`, activations included."""

import pytest

import qgemm
from pytorch.tiny_models import make_model

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")
qt = pytest.importorskip("qgemm.torch")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
TOKENS = torch.tensor([[1, 40, 17]])
SIZES = {"hidden_size": 128, "intermediate_size": 128, "head_dim": 32, "num_key_value_heads": 4}
OPTIONS = {"dtype": torch.float32, "device": "cpu", "progress": False}
LAYER = "model.layers.0.self_attn.o_proj"


@pytest.fixture
def x():
    return torch.randn(5, 128, generator=torch.Generator().manual_seed(1))


def assert_near(actual, expected):
    """Quantizing activations to 8 bits changes a result by 5e-3 or more."""
    assert (actual - expected).norm() < 1e-3 * expected.norm()


def compress(model, preset, x, transforms=None):
    """Calibrates by minima and maxima. Returns the compressor."""
    ct = pytest.importorskip("compressed_tensors")
    cq = pytest.importorskip("compressed_tensors.quantization")
    utils = pytest.importorskip("compressed_tensors.quantization.utils")
    if transforms:
        pytest.importorskip("compressed_tensors.transform").apply_transform_config(
            model, transforms
        )
    scheme = cq.preset_name_to_scheme(preset.removesuffix("_ASYM"), ["Linear"])
    if preset.endswith("_ASYM"):
        scheme.input_activations = cq.QuantizationArgs(strategy="tensor", symmetric=False)
    config = cq.QuantizationConfig(config_groups={"all": scheme}, ignore=["lm_head"])
    cq.apply_quantization_config(model, config)
    for module in model.modules():
        if not hasattr(module, "quantization_scheme"):
            continue
        weights, w, g = scheme.weights, module.weight, None
        block = weights.block_structure or (1, weights.group_size or w.shape[1])
        block = w.shape if weights.strategy == "tensor" else block
        high, low = (s * torch.nn.functional.max_pool2d(s * w[None], block)[0] for s in (1, -1))
        if hasattr(module, "weight_global_scale"):
            g = module.weight_global_scale.data = utils.generate_gparam(w.min(), w.max())
            module.input_global_scale.data = utils.generate_gparam(x.min(), x.max())
        module.weight_scale.data.copy_(
            utils.calculate_qparams(low, high, weights, g)[0].view_as(module.weight_scale)
        )
        if hasattr(module, "input_scale"):
            found = utils.calculate_qparams(x.min(), x.max() + 1, scheme.input_activations)
            module.input_scale.data, module.input_zero_point.data = found
    return ct.ModelCompressor.from_pretrained_model(model)


def save_compressed(model, compressor, folder):
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)


@pytest.mark.parametrize(
    "preset", ["FP8", "FP8_DYNAMIC", "FP8_BLOCK", "W8A8", "W8A8_ASYM", "NVFP4", "MXFP4", "MXFP8"]
)
def test_compressed_tensors(tmp_path, x, preset):
    theirs = make_model(**SIZES)
    compressor = compress(theirs, preset, x)
    expected = theirs.get_submodule(LAYER)(x)
    save_compressed(theirs, compressor, tmp_path)
    assert_near(qt.from_pretrained(tmp_path, **OPTIONS).get_submodule(LAYER)(x), expected)
    layer = qt.from_pretrained(tmp_path, activations=False, **OPTIONS).get_submodule(LAYER)
    assert_near(layer(x), x @ qgemm.dequantize(layer.weight).T)


@pytest.mark.parametrize(
    "options",
    [{"type": "hadamard", "head_dim": 32, "randomize": True}, {"type": "random-hadamard"}],
)
def test_online_rotations(tmp_path, x, options):
    transform = pytest.importorskip("compressed_tensors.transform")
    uses = [
        transform.TransformArgs(targets=["Linear"], ignore=["lm_head"], **use)
        for use in ({"location": "input"}, {"location": "weight_input", "inverse": True})
    ]
    scheme = transform.TransformScheme(apply=uses, **options)
    theirs = make_model(**SIZES)
    compressor = compress(
        theirs, "W4A16", x, transform.TransformConfig(config_groups={"v": scheme})
    )
    expected = theirs(TOKENS).logits
    save_compressed(theirs, compressor, tmp_path)
    model = qt.from_pretrained(tmp_path, **OPTIONS)
    assert_near(model(TOKENS).logits, expected)
    model.save_pretrained(tmp_path / "again")
    assert_near(qt.from_pretrained(tmp_path / "again", **OPTIONS)(TOKENS).logits, expected)


@pytest.mark.parametrize(
    "scheme", ["FP8_DEFAULT", "INT8_SMOOTHQUANT", "INT4_AWQ", "FP8_2D_BLOCKWISE_WEIGHT_ONLY"]
)
def test_modelopt(tmp_path, x, scheme):
    """ModelOpt's own model simulates what it exports."""
    mtq = pytest.importorskip("modelopt.torch.quantization")
    export = pytest.importorskip("modelopt.torch.export")
    theirs = make_model(**SIZES | {"num_key_value_heads": 2 if "AWQ" in scheme else 4})
    theirs.config.architectures = [type(theirs).__name__]
    mtq.quantize(theirs, getattr(mtq, f"{scheme}_CFG"), lambda model: model(TOKENS))
    expected = theirs.get_submodule(LAYER)(x)
    export.export_hf_checkpoint(theirs, export_dir=tmp_path)
    assert_near(qt.from_pretrained(tmp_path, **OPTIONS).get_submodule(LAYER)(x), expected)


@pytest.mark.parametrize("kind", ["int8", "int8_asym", "fp8_row", "fp8_tensor", "mx", "nvfp4"])
def test_torchao(tmp_path, x, kind):
    """Its FP8 and FP4 layers need a GPU, so the input goes through its tensors here."""
    ao = pytest.importorskip("torchao.quantization")
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    fp4 = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
    flows = pytest.importorskip("torchao.quantization.quantize_.workflows")
    support = pytest.importorskip("torchao.prototype.safetensors.safetensors_support")
    w = torch.randn(128, 128)
    if kind.startswith("int8"):
        mapping = ao.MappingType["ASYMMETRIC" if "asym" in kind else "SYMMETRIC"]
        inputs = flows.QuantizeTensorToInt8Kwargs(ao.PerRow(), mapping)
        tensor = ao.Int8Tensor.from_hp(w, ao.PerRow(), act_quant_kwargs=inputs)
        encoded = ao.Int8Tensor.from_hp(x, ao.PerRow(), mapping)
    elif kind.startswith("fp8"):
        block = ao.PerRow() if kind == "fp8_row" else ao.PerTensor()
        inputs = flows.QuantizeTensorToFloat8Kwargs(granularity=block)
        tensor = ao.Float8Tensor.from_hp(w, granularity=block, act_quant_kwargs=inputs)
        encoded = ao.Float8Tensor.from_hp(x, granularity=block)
    elif kind == "mx":
        rule = mx.ScaleCalculationMode.RCEIL
        inputs = mx.QuantizeTensorToMXKwargs(scaling_mode=rule)
        tensor = mx.MXTensor.to_mx(w, torch.float8_e4m3fn, act_quant_kwargs=inputs)
        encoded = mx.MXTensor.to_mx(x, torch.float8_e4m3fn, 32, rule)
    else:
        inputs = fp4.QuantizeTensorToNVFP4Kwargs(use_dynamic_per_tensor_scale=True)
        tensor = fp4.NVFP4Tensor.to_nvfp4(w, act_quant_kwargs=inputs)
        encoded = fp4.NVFP4Tensor.to_nvfp4(x, 16, fp4.per_tensor_amax_to_scale(x.abs().max()))
    expected = encoded.dequantize() @ tensor.dequantize().T
    arrays, metadata = support.flatten_tensor_state_dict({"fc.weight": tensor})
    safetensors.save_file(arrays, tmp_path / "model.safetensors", metadata)
    for weight in (qt.from_subclass(tensor), qt.Checkpoint(tmp_path)["fc.weight"]):
        assert_near(qt.QuantizedLinear(weight)(x), expected)


@pytest.mark.parametrize("kind", ["nf4", "fp4"])
@torch.no_grad()
def test_bitsandbytes(tmp_path, kind):
    pytest.importorskip("bitsandbytes")
    transformers = pytest.importorskip("transformers")
    make_model(**SIZES).save_pretrained(tmp_path / "plain")
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type=kind, bnb_4bit_use_double_quant=True
    )
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "plain", quantization_config=config, device_map="cpu"
    )
    theirs.save_pretrained(tmp_path)
    ours = qt.from_pretrained(tmp_path, **OPTIONS)
    assert isinstance(ours.model.layers[0].mlp, qt.GatedMLP)
    # For inference, it would repack for some CPUs, and round to bf16.
    assert_near(ours(TOKENS).logits, theirs.train()(TOKENS).logits)
    ours.save_pretrained(tmp_path / "again")
    again = qt.from_pretrained(tmp_path / "again", **OPTIONS)
    assert torch.equal(again(TOKENS).logits, ours(TOKENS).logits)
