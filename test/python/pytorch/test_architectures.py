"""A spread of the models of benchmarks/architectures.py."""

import importlib
from pathlib import Path

import pytest

pytest.importorskip("transformers")
pytest.importorskip("qgemm.torch")

KINDS = """
    llama phi3 gpt2 gpt_neox falcon opt bloom xglm bert gemma3 gemma3n_text mamba zamba2
    mixtral qwen3_moe deepseek_v3 gpt_oss granitemoe llama4_text qwen3_next
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS.split())
def test_loads_quantizes_and_reloads(monkeypatch, kind):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    assert importlib.import_module("architectures").try_model(kind) == ""


@pytest.mark.filterwarnings("ignore")
def test_the_benchmark_of_large_models_runs(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    importlib.import_module("large_models").main(["--tiny"])
    assert capsys.readouterr().out.count("ms per token in a CUDA graph") == 2


def test_the_benchmark_of_modules_runs(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    (modules := importlib.import_module("modules")).main(["--tiny"])
    printed = capsys.readouterr().out
    assert "FAILED" not in printed and all(name in printed for name in modules.SCHEMES)
