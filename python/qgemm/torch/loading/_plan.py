"""Decides which entries of a checkpoint make up which tensors of a model."""

import copy
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from qgemm.torch._parts import Tensor
from qgemm.torch.checkpoints import Checkpoint
from qgemm.torch.experts import PROJECTIONS, find_layout
from qgemm.torch.loading.marking import METHOD

_NOT_NEEDED = re.compile(
    r"""(.*\.)?(
        inv_freq | rope_freqs\.weight | attn\.(masked_)?bias | position_ids  # Models compute them.
        | (k|v|q|kv|prob)_(scale|zero_point) | [kv]_proj\.[kv]_bias  # The cache stays unquantized.
        | (input|output)_(scale|global_scale|zero_point)  # So do the activations of plain layers.
        | \w+_input\.(weight|perm)  # The layers that rotate their inputs read these.
        | mtp(_\w+)?\..*  # They predict further tokens.
    )""",
    re.VERBOSE,
)
_OTHER_MEDIA = re.compile(r"\b(vision_\w+|visual|audio_\w+|multi_modal_projector)(?=\.)")

Convert = Callable[[list[Tensor]], dict[str, Tensor]]


@dataclass
class Group:
    """Entries of a checkpoint, and the names of the model's tensors that come from them.

    Without `convert`, there is one of each. With `saved`, they are a module that qgemm saved. If
    it `is_transposed`, `convert` gives N before K, and the model has it the other way.
    """

    keys: list[str]
    targets: list[str]
    convert: Convert | None = None
    saved: list[str] = field(default_factory=list)
    is_transposed: bool = False


@dataclass
class _Conversion:
    """Runs one of the converters of `transformers`."""

    model: Any
    converter: Any
    target: str
    sources: list[tuple[str, str]] = field(default_factory=list)

    def __call__(self, tensors: list[Tensor]) -> dict[str, Tensor]:
        converter = copy.deepcopy(self.converter)
        for (key, pattern), tensor in zip(self.sources, tensors, strict=True):
            converter.add_tensor(self.target, key, pattern, tensor)
        results = converter.convert(self.target, model=self.model, config=self.model.config)
        return {name: r[0] if isinstance(r, list) else r for name, r in results.items()}


class _Names:
    """The renamings and converters that `transformers` has for a model, if it is one of its own."""

    def __init__(self, model: Any, state: Mapping[str, Tensor], converts: bool):
        self._model, self._state, self._core = model, state, None
        if not hasattr(model, "base_model_prefix"):
            return
        from transformers import conversion_mapping, core_model_loading

        self._core = core = core_model_loading
        transforms = conversion_mapping.get_model_conversion_mapping(model) if converts else []
        self._renamings = [each for each in transforms if isinstance(each, core.WeightRenaming)]
        self._converters = [each for each in transforms if isinstance(each, core.WeightConverter)]

    def sort(self, keys: list[str]) -> list[str]:
        """Experts are stacked in this order."""
        return keys if self._core is None else sorted(keys, key=self._core.dot_natural_key)

    def rename(self, key: str, converts: bool = True) -> tuple[str, str | None]:
        """The first target of a key, and the pattern of its converter."""
        if self._core is None:
            return key, None
        converters, prefix = self._converters if converts else [], self._model.base_model_prefix
        name, pattern = self._core.rename_source_key(
            key, self._renamings, converters, prefix, self._state
        )
        return (key, None) if name not in self._state and key in self._state else (name, pattern)

    def start_group(self, target: str, pattern: str) -> Group:
        converter = next(c for c in reversed(self._converters) if pattern in c.source_patterns)
        first, *_ = ends = converter.target_patterns
        targets = [target.replace(first, end) for end in ends]
        return Group([], targets, _Conversion(self._model, converter, target))

    def group_batched(self, key: str, checkpoint: Checkpoint) -> Group | None:
        """Batched experts that are stored one by one from `key` on. They have no converter."""
        if not (first := re.fullmatch(r"(.*)\.0\.(gate|down)_proj\.weight", key)):
            return None
        parts = ["gate", "up"] if first[2] == "gate" else ["down"]
        target, _ = self.rename(f"{first[1]}.{'_'.join(parts)}_proj")
        if target not in self._state:
            return None
        layout = find_layout(self._model.get_submodule(target.rpartition(".")[0]))
        count = len(self._state[target])
        keys = [f"{first[1]}.{e}.{part}_proj.weight" for e in range(count) for part in parts]
        if not layout or not layout.is_batched or not all(each in checkpoint for each in keys):
            return None

        def stack(tensors: list[Tensor]) -> dict[str, Tensor]:
            return {target: torch.stack(tensors).view(count, -1, tensors[0].shape[-1])}

        return Group(keys, [target], stack, is_transposed=True)


def plan(
    model: Any, state: Mapping[str, Tensor], checkpoint: Checkpoint
) -> tuple[list[Group], bool]:
    """Also returns whether the conversions of `transformers` apply.

    qgemm saves a model in its own layout, unless only a part of it was marked as quantized.
    """
    ways = [False, True] if checkpoint.files.config.get("quant_method") == METHOD else [True]
    plans = [(_group(_Names(model, state, way), state, checkpoint), way) for way in ways]
    return max(plans, key=lambda plan: sum(len(group.keys) for group in plan[0]))


def _group(names: _Names, state: Mapping[str, Tensor], checkpoint: Checkpoint) -> list[Group]:
    groups, saved_keys = {}, set()
    for owner, arrays in checkpoint.files.saved_modules.items():
        prefix = f"{owner}." if owner else ""
        is_linear, is_gated = (
            prefix + each in arrays for each in ("weight_spec", "gate_up_proj_spec")
        )
        keys = [prefix + name for name in (["weight"] if is_linear else PROJECTIONS[is_gated])]
        targets = [names.rename(key, converts=False)[0] for key in keys]
        if all(target in state for target in targets):
            entries = [key for key in dict.fromkeys(keys + arrays) if key in checkpoint]
            groups[targets[0]] = Group(entries, targets, saved=arrays)
            saved_keys.update(entries)

    taken = {target for group in groups.values() for target in group.targets}
    for key in names.sort(list(checkpoint)):
        target, pattern = names.rename(key, converts=key not in saved_keys)
        if target not in state and (batched := names.group_batched(key, checkpoint)):
            groups.setdefault(batched.targets[0], batched)
        if target not in state or target in taken:
            continue
        if pattern is None:
            groups.setdefault(target, Group([key], [target]))
            continue
        if target not in groups:
            groups[target] = names.start_group(target, pattern)
        if isinstance(conversion := groups[target].convert, _Conversion):
            groups[target].keys.append(key)
            conversion.sources.append((key, pattern))
    return list(groups.values())


def _matches(name: str, model: Any, attribute: str) -> bool:
    return any(re.search(pattern, name) for pattern in getattr(model, attribute, None) or ())


def may_be_missing(model: Any, name: str) -> bool:
    return _matches(name, model, "_keys_to_ignore_on_load_missing")


def may_be_left(model: Any, names: Iterable[str], checkpoint: Checkpoint, key: str) -> bool:
    """Whether an entry that has no place in the model leaves its results alone."""
    if _NOT_NEEDED.fullmatch(key) or _matches(key, model, "_keys_to_ignore_on_load_unexpected"):
        return True
    # The class for text alone may come from a checkpoint that also sees and hears.
    if (part := _OTHER_MEDIA.search(key)) and not any(part[0] in name for name in names):
        return True
    config: Any = getattr(model, "config", None)
    # The layers that predict further tokens follow the others.
    if (layer := re.search(r"\blayers\.(\d+)\.", key)) and hasattr(config, "num_hidden_layers"):
        further = getattr(config, "num_nextn_predict_layers", None) or 0
        if 0 <= int(layer[1]) - config.num_hidden_layers < further:
            return True
    # Some producers store zeros for every linear that has no bias.
    bias = checkpoint[key] if key.endswith(".bias") else None
    return isinstance(bias, torch.Tensor) and not bias.any()
