"""How a module multiplies: its options, and what they come to on the device that it is on."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from qgemm.errors import Error
from qgemm.formats.format import Format, get_format
from qgemm.formats.spec import TensorSpec
from qgemm.runtime.function import gpu_chip
from qgemm.torch._parts import Tensor, on_device, read_format, read_text, store_text

_VERSION = 1
_CHIPS_WITHOUT_INT8 = ("sm_70",)
_CHIPS_WITH_TENSOR_MEMORY = ("sm_100f", "sm_100a", "sm_103a", "sm_110a")
_CHIPS_WITH_BLOCK_SCALES = (*_CHIPS_WITH_TENSOR_MEMORY, "sm_120f", "sm_120a", "sm_121a")
_CHIPS_WITH_FP8 = ("sm_89", "sm_90a", *_CHIPS_WITH_BLOCK_SCALES)
# Scales of shorter blocks of floats are applied by the instruction, or at a loss.
_LONG_BLOCK = 64
_MX_BLOCK = 32
# The copy engine takes FP6 in rows of a multiple of this.
_PADDED_CODES = 128
# Scaling the sums of groups this long costs less than rounding their weights through f32.
_LONG_GROUP = 128


@dataclass(frozen=True)
class Activations:
    """How a checkpoint quantizes the input of a layer.

    Scales are computed in each call, except for `scale`: the global scale if the format has one,
    or else the one of a whole tensor, with its `zero_point`. It multiplies on decode.
    """

    format: str | Format
    scale: Tensor | None = None
    zero_point: Tensor | None = None
    recipe: str | None = None

    def list_static(self) -> list[Tensor | None]:
        """The scale and the zero point, of rank 0 and in the types of the format."""
        format = get_format(self.format)
        is_whole = not any(format.block) and not format.has_global_scale
        if self.scale is not None and not (is_whole or format.has_global_scale):
            raise Error(f"expected a format with one scale for a static scale, but got {format}")
        if (self.zero_point is not None) != (
            self.scale is not None and is_whole and format.has_zero_points
        ):
            raise Error(
                f"expected a zero_point if and only if the static scale of {format} has one"
            )
        types = format.scale if is_whole else "float32", format.zero
        static = []
        for value, type in zip((self.scale, self.zero_point), types, strict=True):
            if value is not None:
                value = torch.as_tensor(value)
                if value.numel() != 1:
                    raise Error(f"expected one static number, but got shape {tuple(value.shape)}")
                value = value.detach().reshape(()).to(getattr(torch, str(type)), copy=True)
            static.append(value)
        if (scale := static[0]) is not None and not scale.is_meta and not 0 < scale < torch.inf:
            raise Error(f"expected a positive, finite scale of activations, but got {float(scale)}")
        return static


# None follows the checkpoint where that is fast, and True and False force either way.
ActivationsOption = Activations | str | Format | bool | None


class Choice(NamedTuple):
    """The options of an op, in the order of its schema."""

    activations: str | None
    batch_invariant: bool
    round_weights: bool
    recipe: str | None


@dataclass(frozen=True)
class Numerics:
    """`activations` is a format as ops take it. `quantizes` and `round_weights` may be None, to
    let the device and the format decide; weights are then rounded only if `may_round`."""

    activations: str | None = None
    recipe: str | None = None
    quantizes: bool | None = None
    batch_invariant: bool = False
    round_weights: bool | None = None
    may_round: bool = False

    def choose(self, weight: Format, chip: str | None, dtype: Any) -> Choice:
        """Without a chip, speed is no concern. `dtype` is the module's."""
        activations = None if self.quantizes is False else self.activations
        if activations and chip and not self.quantizes:
            is_fast = _has_tensor_cores(chip, read_format(activations).format, weight)
            activations = activations if is_fast else None
        rounds = self.round_weights
        if rounds is None:
            # Unrounded, such groups each scale their own sums, which is slow with many rows.
            group = (weight.block[-1] or 1) if "int" in weight.code else 1
            gains = 1 < group < _LONG_GROUP or (group > 1 and not _rounds_in_f32(weight, dtype))
            rounds = self.may_round and (gains or bool(weight.table)) and not activations
        return Choice(activations, self.batch_invariant, rounds, activations and self.recipe)

    def store(self) -> Tensor:
        return store_text(json.dumps({"version": _VERSION, **dataclasses.asdict(self)}))

    @staticmethod
    def read(stored: Tensor | None) -> "Numerics":
        if stored is None:
            return Numerics()
        text = read_text(stored)
        try:
            fields = json.loads(text)
            if (version := fields.pop("version")) != _VERSION:
                raise Error(f"expected options of version {_VERSION}, but got {version!r}")
            return Numerics(**fields)
        except (ValueError, TypeError, KeyError, AttributeError):
            raise Error(f"expected the JSON of a module's options, but got {text!r:.200}") from None


def resolve(
    stored: Activations | None, option: ActivationsOption
) -> tuple[Numerics, list[Tensor | None]]:
    """What a module keeps of a weight's activations and its own option, and the static scale and
    zero point."""
    if option is not None and not isinstance(option, bool):
        stored, option = option if isinstance(option, Activations) else Activations(option), True
    if stored is None:
        return Numerics(), [None, None]
    return Numerics(spell(stored.format), stored.recipe, option), stored.list_static()


def spell(format: str | Format) -> str:
    """A format as ops take it. Equal formats are spelled alike."""
    return TensorSpec(get_format(format), ()).json


def find_chip(device: Any) -> str | None:
    if device.type != "cuda":
        return None
    with on_device(device):
        return gpu_chip()


def _has_tensor_cores(chip: str, x: Format, w: Format) -> bool:
    """Whether the chip multiplies these without making them 16 bits wide."""
    if x.code.endswith("int8"):
        return "int" in w.code and w.bits <= 8 and chip not in _CHIPS_WITHOUT_INT8
    is_mx = x.scale == w.scale == "float8_e8m0fnu" and x.block[-1] == w.block[-1] == _MX_BLOCK
    if "int" in x.code or "int" in w.code or (x.bits != w.bits and not is_mx):
        return False
    is_scaled = x.bits < 8 or any(1 < (f.block[-1] or 1) < _LONG_BLOCK for f in (x, w))
    return chip in (_CHIPS_WITH_BLOCK_SCALES if is_scaled else _CHIPS_WITH_FP8)


def _rounds_in_f32(w: Format, dtype: Any) -> bool:
    """Whether rounding a weight takes more than one multiplication in the type of the input."""
    real = "float16" if dtype == torch.float16 else "bfloat16"
    return bool(w.scale != real or w.table or w.offset or w.has_global_scale)


def choose_order(spec: TensorSpec, choice: Choice, chip: str | None, dtype: Any) -> str:
    """Codes that are decoded to 16 bits gain from repacking. Those that go to the tensor cores as
    they are stored, or through f32, would lose that way."""
    if chip is None or spec.format.bits > 8 or len(spec.encoding.shape) > 2:
        return spec.order
    if choice.activations:
        x = read_format(choice.activations).format
        if x.bits == spec.format.bits == 8 or _has_tensor_cores(chip, x, spec.format):
            is_copied = chip in _CHIPS_WITH_TENSOR_MEMORY and spec.shape[-1] % _PADDED_CODES == 0
            is_fp6 = spec.format.code.startswith("float6") and not spec.is_wide
            return "dense" if is_copied and is_fp6 else "plain"
    is_wide = spec.format.table or (choice.round_weights and _rounds_in_f32(spec.format, dtype))
    return "plain" if is_wide else "pairs_v1"
