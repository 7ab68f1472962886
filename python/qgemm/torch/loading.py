"""Fills a model from a checkpoint, one tensor at a time."""

import contextlib
import copy
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from qgemm.errors import Error
from qgemm.formats.format import Format, expect_one_of, get_format
from qgemm.formats.recipes import Recipe
from qgemm.formats.tensor import QuantizedTensor
from qgemm.ops.quantize import quantize
from qgemm.torch._parts import Tensor, join_parts, list_parts, map_parts, take_rows
from qgemm.torch.checkpoints import Checkpoint
from qgemm.torch.checkpoints._gguf import GgufFiles, import_gguf
from qgemm.torch.models import (
    HEAD,
    Module,
    fuse_mlps,
    get_matrix,
    matches,
    on_device,
)
from qgemm.torch.modules import QuantizedEmbedding, QuantizedLinear, Weight

# Tables that models compute, and the scales of a quantized attention cache.
_NOT_NEEDED = re.compile(
    r"(.*\.)?(inv_freq|rope_freqs\.weight|[kvq]_scale|kv_scale|attn\.(masked_)?bias)"
)
# llama.cpp changes other architectures' tensors in ways that are not undone here.
_GGUF_ARCHITECTURES = ("llama", "qwen2", "qwen3")


def _move(weight: Weight, device: Any) -> Weight:
    return replace(weight, quantized=map_parts(lambda part: part.to(device), weight.quantized))


class _Source:
    """A checkpoint under the names, and with the rows, that a model expects."""

    def __init__(self, path: str | os.PathLike[str], model: Module, wanted: Sequence[str]):
        self.checkpoint = checkpoint = Checkpoint(path)
        self._heads: dict[str, int] = {}
        if isinstance(checkpoint.files, GgufFiles):
            self.stored = self._translate_gguf(checkpoint.files, model.config, wanted)
        else:
            # A checkpoint of a bare `transformers` model lacks the prefix that a head adds.
            prefix = f"{getattr(model, 'base_model_prefix', '')}."
            self.stored = {n: n if n in checkpoint else n.removeprefix(prefix) for n in wanted}
        self.stored = {name: key for name, key in self.stored.items() if key in checkpoint}

    def _translate_gguf(
        self, files: GgufFiles, config: Any, wanted: Sequence[str]
    ) -> dict[str, str]:
        gguf, architecture = import_gguf(), files.architecture
        expect_one_of(
            f"the architecture of {self.checkpoint.path}", architecture, _GGUF_ARCHITECTURES
        )
        kind = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
        names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
        if architecture == "llama":
            self._heads = {
                "q_proj": config.num_attention_heads,
                "k_proj": config.num_key_value_heads,
            }
        return {name: names.get_name(name, (".weight", ".bias")) for name in wanted}

    def read(self, name: str) -> Tensor | Weight:
        value = self.checkpoint[self.stored[name]]
        heads = self._heads.get(name.rpartition(".")[0].rpartition(".")[2])
        rows = (value.quantized if isinstance(value, Weight) else value).shape[:1]
        if heads is None or rows[0] % (2 * heads):
            return value
        # llama.cpp interleaves the two halves of each head that a rotary embedding pairs up.
        order = torch.arange(rows[0]).view(heads, -1, 2).transpose(1, 2).flatten()
        if not isinstance(value, Weight):
            return value[order]
        spec = value.quantized.spec
        parts = take_rows(list(list_parts(value.quantized).values()), spec, order)
        return Weight(join_parts(spec, parts))


class _Loader:
    def __init__(self, model: Module, path: str | os.PathLike[str], device: Any):
        self._model, self._device = model, device
        # The names of each tensor, of which tied weights have several.
        self.ties: dict[int, list[str]] = {}
        state = model.state_dict(keep_vars=True)
        for name, tensor in state.items():
            self.ties.setdefault(id(tensor), []).append(name)
        biases = [f"{n}.bias" for n, m in model.named_modules() if get_matrix(m) is not None]
        self._source = source = _Source(path, model, [*state, *biases])
        # Some producers store zeros for every linear that has no bias.
        for name in source.stored.keys() - state.keys():
            if isinstance(bias := source.read(name), Weight) or bias.any():
                del source.stored[name]

        for names in self.ties.values():
            if not any(name in source.stored for name in names):
                raise source.checkpoint.locate(
                    names[0], "expected it for the model, but found none"
                )
        for key in sorted(source.checkpoint.keys() - source.stored.values()):
            if not _NOT_NEEDED.fullmatch(key):
                raise source.checkpoint.locate(key, "expected a place for it in the model")

    def load(
        self, names: list[str], encode: Callable[[str, Tensor], QuantizedTensor | None]
    ) -> None:
        """Loads the tensor that has these names. A file may have a copy for each."""
        present = [name for name in names if name in self._source.stored]
        shared = None
        for name in sorted(names, key=lambda name: name not in present):
            origin = name if name in present else present[0]
            value = self._source.read(origin)
            try:
                shared = self._place(name, value, shared, encode)
            except Error as error:
                raise self._source.checkpoint.locate(self._source.stored[origin], error) from None

    def _place(
        self,
        name: str,
        value: Tensor | Weight,
        shared: Tensor | None,
        encode: Callable[[str, Tensor], QuantizedTensor | None],
    ) -> Tensor | None:
        """Returns the plain tensor that further names may share."""
        owner, _, attribute = name.rpartition(".")
        module = self._model.get_submodule(owner)
        old = getattr(module, attribute)
        device = self._device or (torch.get_default_device() if old.is_meta else old.device)
        matrix = get_matrix(module) if attribute == "weight" else None
        is_quantized = isinstance(value, Weight)
        found = tuple((value.quantized if isinstance(value, Weight) else value).shape)
        expected = tuple((matrix if is_quantized and matrix is not None else old).shape)
        if found != expected:
            raise Error(f"expected shape {expected} for the model, but got {found}")

        if not isinstance(value, Weight):
            value = value.to(device)
            with on_device(device):
                rows = value if type(module) is torch.nn.Linear or matrix is None else value.T
                quantized = None if matrix is None else encode(owner, rows)
            if quantized is None:
                value = value.to(old.dtype)
                if shared is not None and torch.equal(shared, value):
                    value = shared
                elif isinstance(old, torch.nn.Parameter):
                    value = torch.nn.Parameter(value, requires_grad=False)
                setattr(module, attribute, value)
                return value
            value = Weight(quantized)

        value = _move(value, device)
        if matrix is not None:
            new = QuantizedLinear(value, module.bias)
        elif type(module) is torch.nn.Embedding and module.max_norm is None:
            new = QuantizedEmbedding(value.quantized, old.dtype)
        else:
            raise Error(
                f"expected a linear or an embedding for it, but got {type(module).__name__}"
            )
        self._model.set_submodule(owner, new)
        return shared


def load_checkpoint(
    model: Module,
    path: str | os.PathLike[str],
    format: str | Format | None = None,
    recipe: Recipe = None,
    *,
    device: Any = None,
    skip: Sequence[str] = HEAD,
    progress: bool = True,
) -> Module:
    """Fills an unquantized model, which may be on the meta device, one tensor at a time.

    Linears and embeddings whose weights are stored quantized become quantized modules. With a
    `format`, so do the other linears that are not in `skip`. Returns the model.
    """
    format = None if format is None else get_format(format)

    def encode(name: str, matrix: Tensor) -> QuantizedTensor | None:
        return None if format is None or matches(name, skip) else quantize(matrix, format, recipe)

    loader = _Loader(model, path, None if device is None else torch.device(device))
    # A quantized module takes over the bias, which must be there by then.
    tensors = sorted(loader.ties.values(), key=lambda names: not names[0].endswith("bias"))
    for names in tqdm(tensors, "Loading", unit="tensor", disable=not progress):
        loader.load(names, encode)
    fuse_mlps(model)
    return model if device is None else model.to(device)


@contextlib.contextmanager
def _parameters_on_meta() -> Iterator[None]:
    """Unlike `torch.device("meta")`, keeps the buffers that a model computes when it is made."""

    def move(module: Module, name: str, parameter: Tensor) -> Tensor | None:
        if parameter is None or parameter.is_meta:
            return None
        return torch.nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with torch.nn.modules.module.register_module_parameter_registration_hook(move):
        yield


def from_pretrained(
    path: str | os.PathLike[str],
    format: str | Format | None = None,
    recipe: Recipe = None,
    *,
    device: Any = None,
    dtype: Any = torch.bfloat16,
    config: Any = None,
    skip: Sequence[str] = HEAD,
    progress: bool = True,
) -> Module:
    """A causal language model of `transformers`, filled by `load_checkpoint`.

    `config` defaults to the `config.json` next to the weights, and `device` to a GPU if any.
    """
    import transformers

    if not Path(path).exists():
        raise Error(
            f"{path}: error: expected a local checkpoint, but found no such file; "
            "huggingface_hub.snapshot_download fetches a model by its name"
        )
    folder = Path(path) if Path(path).is_dir() else Path(path).parent
    if config is None:
        if not (folder / "config.json").is_file():
            raise Error(f"{path}: error: expected a config, or {folder / 'config.json'}")
        config = transformers.AutoConfig.from_pretrained(folder)
    config = copy.deepcopy(config)
    # It describes the file, and no longer the model.
    vars(config).pop("quantization_config", None)
    with _parameters_on_meta():
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    if (folder / "generation_config.json").is_file():
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    return load_checkpoint(model, path, format, recipe, device=device, skip=skip, progress=progress)
