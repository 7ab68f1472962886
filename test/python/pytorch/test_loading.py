"""Loading and saving whole models, through `qgemm.torch` and through `transformers`."""

import copy
import json
import subprocess
import sys
import threading

import pytest

import qgemm
from pytorch.tiny_models import make_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")
qt = pytest.importorskip("qgemm.torch")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
TOKENS = torch.tensor([[1, 40, 17]])
QUIET = {"progress": False}
CPU = {"device": "cpu", **QUIET}
AUTO = transformers.AutoModelForCausalLM


@torch.no_grad()
def assert_same(model, other):
    """PyTorch's sums in f32 depend on the alignment of what `transformers` maps."""
    torch.testing.assert_close(model(TOKENS).logits, other(TOKENS).logits, rtol=0, atol=1e-5)


def rewrite(folder, changes):
    path = folder / "model.safetensors"
    state = safetensors.load_file(path) | changes
    safetensors.save_file({k: v.clone() for k, v in state.items() if v is not None}, path)


def configure(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("skip", [["lm_head"], []])
def test_transformers_quantizes_and_reloads(tmp_path, skip):
    original = make_model(tie_word_embeddings=True, mlp_bias=True)
    original.save_pretrained(tmp_path / "plain")
    expected = qt.quantize_model(original, "int4_1x32", skip=skip, **QUIET)
    config = qt.QGemmConfig("int4_1x32", skip=skip, **QUIET)
    model = AUTO.from_pretrained(tmp_path / "plain", quantization_config=config)
    assert isinstance(model.model.layers[0].mlp, qt.GatedMLP)
    assert_same(model, expected)
    model.save_pretrained(tmp_path / "saved")
    again, report = AUTO.from_pretrained(tmp_path / "saved", output_loading_info=True)
    assert not any(report.values())
    assert_same(again, expected)
    assert_same(again.half(), expected.half())

    configure(tmp_path / "saved", quantization_config={"quant_method": "qgemm", "version": 2})
    for load in (AUTO.from_pretrained, qt.from_pretrained):
        with pytest.raises(qgemm.Error, match="'version': 1}, but got"):
            load(tmp_path / "saved")


def test_transformers_alone_refuses_what_we_saved(tmp_path):
    qt.quantize_model(make_model(), "int8_row", **QUIET).save_pretrained(tmp_path)
    code = "import sys, transformers as t; t.AutoModelForCausalLM.from_pretrained(sys.argv[1])"
    run = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
    assert run.returncode and "ignore_mismatched_sizes" in run.stderr


def test_transformers_is_imported_only_by_the_program(tmp_path, tool):
    qt.quantize_model(make_model(), "int8_row", **QUIET).save_pretrained(tmp_path)
    code = """
import sys, qgemm.torch
assert "transformers" not in sys.modules
import transformers
print(transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1]))
"""
    assert "QuantizedLinear" in tool(sys.executable, "-c", code, tmp_path).stdout


def test_saving_a_model_of_which_only_the_body_was_quantized(tmp_path):
    """`transformers` then saves the head under its old name."""
    model = make_model("gpt_neox")
    qt.quantize_model(model.base_model, "int8_row", **QUIET)
    model.save_pretrained(tmp_path)
    assert_same(qt.from_pretrained(tmp_path, **CPU), model)
    assert_same(AUTO.from_pretrained(tmp_path), model)


def test_options_and_the_type_come_back(tmp_path):
    model = qt.quantize_model(make_model().half(), "int8_1x32", **QUIET)
    attention = model.model.layers[0].self_attn
    attention.q_proj = qt.QuantizedLinear(
        attention.q_proj.weight, activations="fp8_row", batch_invariant=True
    )
    weight = qgemm.quantize(torch.randn(32, 64) / 3, "int8_row")
    attention.k_proj = qt.QuantizedLinear(qt.Weight(weight, input_scales=torch.rand(64) + 0.5))
    model.save_pretrained(tmp_path)
    # The cast above rounded the rotary frequencies too, which no file holds.
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config)
    for loaded in (qt.from_pretrained(tmp_path, **CPU), AUTO.from_pretrained(tmp_path)):
        assert loaded.dtype == torch.float16
        assert_same(loaded, model)
        assert not loaded.model.layers[0].self_attn.q_proj.is_fusable
    plain = qt.from_pretrained(tmp_path, activations=False, **CPU)
    assert not torch.equal(plain(TOKENS).logits, model(TOKENS).logits)


@pytest.mark.parametrize("format", [None, "int8_row"])
def test_modules_that_the_model_keeps_in_f32(tmp_path, monkeypatch, format):
    original = make_model()
    monkeypatch.setattr(type(original), "_keep_in_fp32_modules", ["down_proj", "norm"])
    original.model.layers[0].mlp.down_proj.weight[0, 0] = 1e5
    original.save_pretrained(tmp_path)
    model = qt.from_pretrained(tmp_path, format, dtype=torch.float16, **CPU)
    assert model.lm_head.weight.dtype == torch.float16
    for name in ("model.layers.0.mlp.down_proj.weight", "model.norm.weight"):
        torch.testing.assert_close(
            model.get_parameter(name), original.get_parameter(name), rtol=0, atol=0
        )


def test_other_threads_are_untouched(tmp_path, monkeypatch):
    """One builds a model of its own while ours is being built."""
    original = make_model(tie_word_embeddings=True)
    original.save_pretrained(tmp_path)
    kind, built = type(original.model.norm), []
    start = kind.__init__

    def interrupt(*arguments, **options):
        monkeypatch.undo()
        thread = threading.Thread(target=lambda: built.append(type(original)(original.config)))
        thread.start()
        thread.join()
        start(*arguments, **options)

    monkeypatch.setattr(kind, "__init__", interrupt)
    assert qt.from_pretrained(tmp_path, **CPU).dtype == torch.bfloat16
    (other,) = built
    assert {(p.device.type, p.dtype) for p in other.parameters()} == {("cpu", torch.float32)}
    assert other.lm_head.weight is other.model.embed_tokens.weight


def test_types_progress_and_the_summary(tmp_path, capsys):
    make_model().half().save_pretrained(tmp_path)
    capsys.readouterr()
    for dtype, expected in [(None, "bfloat16"), ("auto", "float16"), ("float32", "float32")]:
        model = qt.from_pretrained(tmp_path, dtype=dtype, **CPU)
        assert {p.dtype for p in model.parameters()} == {getattr(torch, expected)}
    assert not hasattr(model.config, "quantization_config")
    assert capsys.readouterr() == ("", "")
    with pytest.raises(qgemm.Error, match=r"expected dtype to be one of .* but got 'int8'"):
        qt.from_pretrained(tmp_path, dtype=torch.int8)
    qt.from_pretrained(tmp_path, "int8_row", device="cpu")
    summary = capsys.readouterr().err
    assert "30,720 parameters: int8" in summary and "Left alone (skipped): lm_head" in summary


@pytest.mark.parametrize("format", [None, "int8_row"])
def test_a_folder_must_fit_its_config(tmp_path, format):
    name = "model.layers.0.mlp.up_proj.weight"
    for changes, message in [
        ({name: None}, f"'{name}': expected it for the model"),
        ({name: torch.ones(3, 64)}, rf"'{name}': expected shape \(96, 64\) for the model"),
        ({f"{name}_scale": torch.ones(())}, f"'{name}_scale': expected a place"),
    ]:
        make_model().save_pretrained(tmp_path)
        rewrite(tmp_path, changes)
        with pytest.raises(qgemm.Error, match=f"{tmp_path}.*: error: tensor {message}"):
            qt.from_pretrained(tmp_path, format, **CPU)
    make_model().save_pretrained(tmp_path)
    configure(tmp_path, quantization_config={"quant_method": "bitnet"})
    with pytest.raises(qgemm.Error, match="but got 'bitnet'"):
        qt.from_pretrained(tmp_path, format, **CPU)


def test_tensors_that_change_no_result_are_left(tmp_path):
    (original := make_model()).save_pretrained(tmp_path)
    attention = "model.layers.0.self_attn"
    names = f"{attention}.k_scale", f"{attention}.v_proj.v_scale", f"{attention}.k_zero_point"
    names += "mtp.fc.weight", "vision_model.fc.weight", "model.layers.1.eh_proj.weight"
    rewrite(tmp_path, dict.fromkeys(names, torch.ones(())))
    with pytest.raises(qgemm.Error, match=r"'model\.layers\.1\.eh_proj\.weight': expected a place"):
        qt.from_pretrained(tmp_path, **CPU)
    configure(tmp_path, num_nextn_predict_layers=1)
    assert_same(qt.from_pretrained(tmp_path, dtype="auto", **CPU), original)


@pytest.mark.parametrize("kind", ["llama", "gpt_neox", "mixtral"])
def test_filling_a_model_on_the_meta_device(tmp_path, kind):
    original = make_model(kind, tie_word_embeddings=kind == "llama")
    original.save_pretrained(tmp_path)
    with torch.device("meta"):
        model = AUTO.from_config(original.config).eval()
    expected = qt.quantize_model(copy.deepcopy(original), "int8_row", **QUIET)
    assert_same(qt.load_checkpoint(model, tmp_path, "int8_row", **QUIET), expected)


def test_filling_a_model_of_plain_pytorch(tmp_path):
    def make():
        return torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.BatchNorm1d(4)).eval()

    original, x = make(), torch.randn(2, 8)
    original[1].running_mean.normal_()
    safetensors.save_model(qt.quantize_model(original, "int8_row", **QUIET), tmp_path / "a")
    with torch.device("meta"):
        model = make()
    assert torch.equal(qt.load_checkpoint(model, tmp_path / "a", **QUIET)(x), original(x))


def test_a_device_map(tmp_path):
    pytest.importorskip("accelerate")
    (expected := qt.quantize_model(make_model(), "int8_row", **QUIET)).save_pretrained(tmp_path)
    # Two spellings count as two devices, so every module gets a hook.
    for places in ("auto", {"model": "cpu", "lm_head": torch.device("cpu")}):
        assert_same(qt.from_pretrained(tmp_path, device_map=places, **QUIET), expected)
    with pytest.raises(qgemm.Error, match="without 'disk'"):
        qt.from_pretrained(tmp_path, device_map={"": "disk"})


def test_a_name_on_the_hub(tmp_path, monkeypatch):
    (original := make_model()).save_pretrained(tmp_path)
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, **_: {"owner/model": tmp_path}[name]
    )
    assert_same(qt.from_pretrained("owner/model", dtype="auto", **CPU), original)
    for name in ("owner/other", "./owner/model"):
        with pytest.raises(qgemm.Error, match=f"{name}: error: expected a local checkpoint"):
            qt.from_pretrained(name)
