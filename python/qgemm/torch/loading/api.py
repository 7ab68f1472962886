"""The two ways to load a model."""

import copy
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from qgemm.errors import Error
from qgemm.formats.format import REAL_TYPES, Format, expect_one_of
from qgemm.formats.recipes import Recipe
from qgemm.torch._classes import Module
from qgemm.torch._numerics import ActivationsOption
from qgemm.torch._parts import Tensor
from qgemm.torch.checkpoints import Checkpoint
from qgemm.torch.checkpoints._gguf import GgufFiles
from qgemm.torch.checkpoints._safetensors import read_json
from qgemm.torch.loading import _gguf
from qgemm.torch.loading._loader import Loader, Options
from qgemm.torch.loading.marking import METHOD
from qgemm.torch.models import HEAD


def load_checkpoint(
    model: Module,
    path: str | os.PathLike[str],
    format: str | Format | None = None,
    recipe: Recipe = None,
    *,
    device: Any = None,
    skip: Sequence[str] = HEAD,
    activations: ActivationsOption = None,
    progress: bool = True,
) -> Module:
    """Fills an unquantized model, which may be on the meta device, one layer at a time.

    Linears, experts and embeddings whose weights are stored quantized become quantized modules.
    With a `format`, so do the other linears and experts that are not in `skip`. Returns the model.
    """
    usual = torch.get_default_device() if device is None else torch.device(device)
    state = model.state_dict()
    devices = {n: usual if device is not None or t.is_meta else t.device for n, t in state.items()}
    del state
    loader = Loader(model, Checkpoint(path), Options(format, recipe, skip, activations, progress))
    loader.check_fit()
    _compute_buffers(model, usual)
    loader.load(loader.groups, devices.__getitem__)
    loader.finish()
    return model if device is None else model.to(device)


def _compute_buffers(model: Module, device: Any) -> None:
    """Those that no checkpoint has, of a model of `transformers` that was made on meta."""
    if not hasattr(model, "named_non_persistent_buffers"):
        return
    empty = {name: each for name, each in model.named_non_persistent_buffers() if each.is_meta}
    for name, buffer in empty.items():
        owner, _, key = name.rpartition(".")
        module = model.get_submodule(owner)
        setattr(module, key, torch.empty_like(buffer, device=device))
        module._is_hf_initialized = False
    if empty:
        model.initialize_weights()


@dataclass
class _Unread:
    """`transformers` slices a tensor when its turn has come."""

    checkpoint: Checkpoint
    key: str

    def __getitem__(self, _: object) -> Tensor:
        return self.checkpoint[self.key]


def _find(path: str | os.PathLike[str]) -> Path:
    if Path(path).exists():
        return Path(path)
    problem = f"{path}: error: expected a local checkpoint or a model on the Hub, but found neither"
    if not isinstance(path, str) or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", path):
        raise Error(problem)
    import huggingface_hub

    try:
        # Subfolders and consolidated files hold the same weights for other programs.
        folder = huggingface_hub.snapshot_download(
            path,
            allow_patterns=["*.json", "*.safetensors"],
            ignore_patterns=["*/*", "consolidated*"],
        )
    except Exception as error:
        raise Error(f"{problem}: {error}") from error
    return Path(folder)


def _read_config(checkpoint: Checkpoint) -> Any:
    import transformers

    path, files = checkpoint.folder / "config.json", checkpoint.files
    # Beside a GGUF file, there may be one that has only the model's type.
    if isinstance(files, GgufFiles) and not (path.is_file() and read_json(path).get("hidden_size")):
        return _gguf.read_config(checkpoint, files)
    if path.is_file():
        return transformers.AutoConfig.from_pretrained(checkpoint.folder)
    raise Error(f"{checkpoint.path}: error: expected a config, or {path}")


def _choose_type(dtype: Any, config: Any, checkpoint: Checkpoint) -> Any:
    """A model that qgemm saved comes back as it was."""
    if dtype == "auto" or (dtype is None and checkpoint.files.saved_modules):
        dtype = config.dtype
    name = str(dtype or "bfloat16").removeprefix("torch.")
    expect_one_of("dtype", name, (*REAL_TYPES, "float64", "auto"))
    return getattr(torch, name)


def from_pretrained(
    path: str | os.PathLike[str],
    format: str | Format | None = None,
    recipe: Recipe = None,
    *,
    device: Any = None,
    device_map: Any = None,
    dtype: Any = None,
    config: Any = None,
    skip: Sequence[str] = HEAD,
    activations: ActivationsOption = None,
    progress: bool = True,
) -> Module:
    """A causal language model of `transformers`, with the modules that `load_checkpoint` gives.

    `path` may be the name of a model on the Hub. `config` defaults to the `config.json` next to the
    weights or the metadata of a GGUF file, `device` to a GPU if any, and `dtype` to bfloat16,
    unless qgemm saved the model. `device_map` is that of `transformers`.
    """
    import transformers

    from qgemm.torch.loading import _building, quantizer

    if device is not None and device_map is not None:
        raise Error("expected device or device_map, but got both")
    checkpoint = Checkpoint(_find(path))
    config = _read_config(checkpoint) if config is None else copy.deepcopy(config)
    if (stored := checkpoint.files.config).get("quant_method") == METHOD:
        quantizer.QGemmConfig.from_dict(stored)
    # They describe the file, and no longer the model.
    for each in (config, config.get_text_config()):
        for key in ("quantization_config", "compression_config"):
            vars(each).pop(key, None)
    wanted = quantizer.QGemmConfig(
        format, recipe, skip=skip, activations=activations, progress=progress
    )
    if device_map is None:
        usual = "cuda" if torch.cuda.is_available() else "cpu"
        wanted.device = torch.empty(0, device=usual if device is None else device).device

    model = _building.build(config, _choose_type(dtype, config, checkpoint))
    model.qgemm_loader = loader = Loader(model, checkpoint, wanted.options)
    loader.check_fit()
    plain = (key for group in loader.groups if not loader.is_foreign(group) for key in group.keys)
    state = {key: _Unread(checkpoint, key) for key in plain}
    _building.fill(
        model, progress, state_dict=state, quantization_config=wanted, device_map=device_map
    )
    if (checkpoint.folder / "generation_config.json").is_file():
        model.generation_config = transformers.GenerationConfig.from_pretrained(checkpoint.folder)
    return model.requires_grad_(False)
