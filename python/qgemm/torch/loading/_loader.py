"""Puts the entries of a checkpoint into a model, one layer at a time."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tqdm.auto import tqdm

from qgemm.errors import Error
from qgemm.formats.format import Format, get_format
from qgemm.formats.recipes import Recipe
from qgemm.ops.quantize import quantize
from qgemm.torch import models, swapping
from qgemm.torch._holder import Holder
from qgemm.torch._joining import join_weights
from qgemm.torch._numerics import ActivationsOption
from qgemm.torch._parts import Tensor, on_device
from qgemm.torch.checkpoints import Checkpoint
from qgemm.torch.checkpoints._gguf import GgufFiles
from qgemm.torch.experts import find_layout
from qgemm.torch.loading import _rows
from qgemm.torch.loading._gguf import plan_gguf
from qgemm.torch.loading._plan import Group, may_be_left, may_be_missing, plan
from qgemm.torch.loading._rows import Matrices
from qgemm.torch.loading.marking import mark_quantized
from qgemm.torch.modules import Weight


@dataclass(frozen=True)
class Options:
    """What the caller wants of the weights that are stored plain, and of all activations."""

    format: str | Format | None = None
    recipe: Recipe = None
    skip: Sequence[str] = models.HEAD
    activations: ActivationsOption = None
    progress: bool = True


def _get_matrices(module: Any) -> dict[str, Tensor]:
    """Views of the parameters that a quantized module would replace, with N before K."""
    if swapping.is_experts(module):
        return swapping.get_expert_matrices(module)
    matrix = swapping.get_matrix(module)
    return {} if matrix is None else {"weight": matrix}


class Loader:
    """`groups` says what comes from the checkpoint. Without one, it only quantizes."""

    def __init__(self, model: Any, checkpoint: Checkpoint | None, options: Options):
        self.model, self.checkpoint, self.options = model, checkpoint, options
        self.format = None if options.format is None else get_format(options.format)
        if isinstance(options.activations, str):
            get_format(options.activations)
        state = model.state_dict(keep_vars=True)
        # The shapes and types that the model has, without holding on to its memory.
        self.expected = {name: torch.empty_like(t, device="meta") for name, t in state.items()}
        self.groups: list[Group] = []
        self.converts = True
        if checkpoint is not None and isinstance(files := checkpoint.files, GgufFiles):
            self.groups = plan_gguf(model, state, checkpoint, files)
        elif checkpoint is not None:
            self.groups, self.converts = plan(model, state, checkpoint)
        self._origins = {target: group for group in self.groups for target in group.targets}
        self._absent = self._follow_ties(state)

        names, self._reasons = (
            models.choose_modules(model, options.skip) if self.format else ([], {})
        )
        owners = ((name, model.get_submodule(name)) for name in names)
        # The matrices that are quantized if they come plain.
        self.chosen = {f"{name}.{key}" for name, module in owners for key in _get_matrices(module)}
        # Quantized matrices whose modules still wait for a tensor.
        self._waiting: dict[str, Matrices] = {}

    def _follow_ties(self, state: dict[str, Tensor]) -> list[str]:
        """Notes which tensors stand in for those that the checkpoint lacks. Returns the rest."""
        declared = getattr(self.model, "all_tied_weights_keys", None) or {}
        ties: dict[int, list[str]] = {}
        for name in state:
            ties.setdefault(id(state.get(declared.get(name, name))), []).append(name)
        self._ties: dict[str, list[str]] = {n: names for names in ties.values() for n in names}
        self.aliases: dict[str, list[str]] = {}
        absent = []
        for names in ties.values():
            present = [name for name in names if name in self._origins]
            if present:
                self.aliases[present[0]] = [name for name in names if name not in present]
            else:
                absent += names
        return absent

    def locate(self, target: str, problem: object) -> Error:
        if self.checkpoint is None:
            return Error(f"tensor '{target}': {problem}")
        group = self._origins.get(target)
        return self.checkpoint.locate(group.keys[0] if group else target, problem)

    def list_unplaced(self) -> list[str]:
        if (checkpoint := self.checkpoint) is None:
            return []
        rest = checkpoint.keys() - {key for group in self.groups for key in group.keys}
        return sorted(
            key for key in rest if not may_be_left(self.model, self.expected, checkpoint, key)
        )

    def check_fit(self) -> None:
        for name in self._absent:
            if not may_be_missing(self.model, name):
                raise self.locate(name, "expected it for the model, but found none")
        for key in self.list_unplaced():
            raise self.locate(key, "expected a place for it in the model")

    def check_shape(self, target: str, found: Iterable[int], like: Tensor = None) -> None:
        expected = tuple((self.expected[target] if like is None else like).shape)
        if tuple(found) != expected:
            raise self.locate(
                target, f"expected shape {expected} for the model, but got {(*found,)}"
            )

    def is_foreign(self, group: Group) -> bool:
        """Whether `transformers` cannot read it."""
        assert self.checkpoint is not None
        files = self.checkpoint.files
        return isinstance(files, GgufFiles) or any(
            (group.saved, group.is_transposed, *map(files.list_roles, group.keys))
        )

    def list_targets(self, group: Group) -> list[str]:
        return [name for each in group.targets for name in (each, *self.aliases.get(each, ()))]

    def find_owner(self, target: str) -> tuple[Any, str]:
        owner, _, name = target.rpartition(".")
        return self.model.get_submodule(owner), name

    def load(self, groups: Sequence[Group], find_device: Callable[[str], Any]) -> None:
        """Matrices come last, since quantized modules take over the other tensors of their own."""

        def is_matrix(group: Group) -> bool:
            return any(
                self.expected[target].ndim > 1 and "bias" not in target for target in group.targets
            )

        with torch.no_grad(), torch.device("cpu"):
            ordered = sorted(groups, key=is_matrix)
            for group in tqdm(ordered, "Loading", unit="tensor", disable=not self.options.progress):
                if group.saved:
                    self._restore(group, find_device(group.targets[0]))
                    continue
                for origin, value in self._read(group, find_device(group.targets[0])).items():
                    for target in (origin, *self.aliases.get(origin, ())):
                        self._place(target, value, find_device(target))
                    # The next one is read before the loop would drop it.
                    del value

    def _restore(self, group: Group, device: Any) -> None:
        assert self.checkpoint is not None
        files: Any = self.checkpoint.files
        if isinstance(module := self.find_owner(group.targets[0])[0], Holder):
            return
        try:
            state = {
                key.rpartition(".")[2]: files.read_array(key).to(device, copy=True)
                for key in group.saved
            }
            with on_device(device):
                swapping.restore(module, state, activations=self.options.activations)
        except Error as error:
            raise self.locate(group.targets[0], error) from None
        for origin in group.targets:
            for target in self.aliases.get(origin, ()):
                self._place(target, self.checkpoint[group.keys[0]], device)

    def _read(self, group: Group, device: Any) -> dict[str, Tensor | Matrices]:
        assert self.checkpoint is not None
        target = group.targets[0]
        dtype = self.expected[target].dtype
        if group.convert is None:
            value, (module, name) = self.checkpoint[group.keys[0]], self.find_owner(target)
            # Only stacks in blocks have N before K where the model has it the other way.
            has_blocks = "blocks" in self.checkpoint.files.list_roles(group.keys[0])
            layout = find_layout(module)
            is_transposed = layout and layout.is_transposed and name in layout.names
            if isinstance(value, Weight) and is_transposed and not has_blocks:
                self._note(target, "it is stored with K before N")
                value = _rows.decode(value, dtype)
            return {target: value}
        # Each leaves the host as it is read, so the next one finds its memory mapped already.
        values = [
            _rows.move(value, device) if isinstance(value, Weight) else value
            for value in map(self.checkpoint.__getitem__, group.keys)
        ]
        weights = [value for value in values if isinstance(value, Weight)]
        if len(weights) == len(values) and (new := _rows.convert_quantized(group.convert, weights)):
            return dict(new)
        if weights:
            self._note(target, "the model joins or cuts it in a way that its format does not allow")
        plain = [_rows.decode(v, dtype).cpu() if isinstance(v, Weight) else v for v in values]
        try:
            results = group.convert(plain)
        except RuntimeError as error:
            raise self.locate(
                target, f"expected tensors that fit each other, but: {error}"
            ) from None
        return {n: t.mT.contiguous() if group.is_transposed else t for n, t in results.items()}

    def _note(self, target: str, why: object) -> None:
        self._reasons[target.rpartition(".")[0]] = f"decoded, since {why}"

    def _place(self, target: str, value: Tensor | Matrices, device: Any) -> None:
        module, name = self.find_owner(target)
        if isinstance(module, Holder) and name in module._specs:
            # The module has another name too.
            return
        if not isinstance(value, torch.Tensor):
            self.check_shape(target, _rows.find_shape(value), _get_matrices(module).get(name))
            self._waiting[target] = _rows.copy_to(value, device)
        elif target in self.chosen:
            self.quantize(target, value.to(device))
        else:
            self.check_shape(target, value.shape)
            self._assign(target, value.to(device, self.expected[target].dtype))
        self._swap(target.rpartition(".")[0])

    def _assign(self, target: str, value: Tensor) -> None:
        module, name = self.find_owner(target)
        if name not in module._buffers:
            value = torch.nn.Parameter(value, requires_grad=False)
        # A file may have a copy for each name of a tied tensor.
        for other in self._ties[target]:
            tied = getattr(*self.find_owner(other))
            is_loaded = other != target and isinstance(tied, torch.nn.Parameter)
            if is_loaded and tied.device == value.device and torch.equal(tied, value):
                value = tied
        setattr(module, name, value)

    def quantize(self, target: str, value: Tensor) -> None:
        """Its module is left with a parameter on the meta device, until it is swapped."""
        self.check_shape(target, value.shape)
        module, name = self.find_owner(target)
        assert self.format is not None
        setattr(module, name, torch.nn.Parameter(value, requires_grad=False))
        matrix = _get_matrices(module)[name].detach()
        setattr(module, name, torch.nn.Parameter(self.expected[target], requires_grad=False))
        try:
            with on_device(value.device):
                encode = models.quantize_experts if matrix.ndim == 3 else quantize
                result: Any = encode(matrix, self.format, self.options.recipe)
        except Error as error:
            raise self.locate(target, error) from None
        self._waiting[target] = [*map(Weight, result)] if type(result) is list else Weight(result)

    def _swap(self, owner: str) -> None:
        """Does nothing until the module has all of its matrices."""
        module, prefix = self.model.get_submodule(owner), f"{owner}." if owner else ""
        is_experts = swapping.is_experts(module)
        targets = [prefix + name for name in (_get_matrices(module) if is_experts else ["weight"])]
        if not all(target in self._waiting for target in targets):
            return
        weights: list[Any] = [self._waiting[target] for target in targets]
        swap: Any = swapping.swap_experts if is_experts else swapping.swap
        if not is_experts and (obstacle := swapping.find_obstacle(module)):
            self._decode(targets[0], obstacle)
            return
        try:
            swap(module, *weights, activations=self.options.activations)
        except Error as error:
            if not is_experts:
                raise self.locate(targets[0], error) from None
            for target in targets:
                self._decode(target, f"qgemm.moe {error}")
        for target in targets:
            self._waiting.pop(target, None)

    def _decode(self, target: str, why: object) -> None:
        module, name = self.find_owner(target)
        values = _rows.decode(self._waiting.pop(target), self.expected[target].dtype)
        matrix = _get_matrices(module).get(name)
        is_transposed = matrix is not None and matrix.stride() != getattr(module, name).stride()
        self._assign(target, values.mT.contiguous() if is_transposed else values)
        self._note(target, why)

    def finish(self) -> None:
        with torch.no_grad(), torch.device("cpu"):
            for target in sorted(self.chosen):
                module, name = self.find_owner(target)
                is_plain = not isinstance(module, Holder) and target not in self._waiting
                if is_plain and target.rpartition(".")[0] not in self._reasons:
                    self.quantize(target, getattr(module, name).detach())
            for target in list(self._waiting):
                self._swap(target.rpartition(".")[0])
            for target in list(self._waiting):
                self._decode(target, "no quantized module holds it")
        if any(isinstance(module, Holder) for module in self.model.modules()):
            models.fuse_mlps(self.model)
            join_weights(self.model)
            mark_quantized(self.model)
        if self.options.progress:
            print(models.summarize(self.model, self._reasons), file=sys.stderr)
