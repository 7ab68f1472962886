"""A node as its translator sees it, and the table of translators."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import onnx

from qgemm.errors import Error
from qgemm.ir.types import Tensor, Type
from qgemm.onnx._builder import Builder
from qgemm.onnx._tensors import Constant, name_of

T = TypeVar("T")


class Node:
    def __init__(self, proto: onnx.NodeProto, inputs: Sequence[Tensor | None]):
        self.inputs = inputs
        self.num_outputs = len(proto.output)
        # What a translator has not taken from here is not supported.
        self.attributes = {a.name: onnx.helper.get_attribute_value(a) for a in proto.attribute}

    def optional(self, index: int, types: Collection[Type] | None = None) -> Tensor | None:
        tensor = self.inputs[index] if index < len(self.inputs) else None
        if tensor and types and tensor.type not in types:
            expected = " or ".join(name_of(type) for type in types)
            raise Error(f"expected input {index} of {expected}, but got {name_of(tensor.type)}")
        return tensor

    def input(self, index: int, types: Collection[Type] | None = None) -> Tensor:
        if tensor := self.optional(index, types):
            return tensor
        raise Error(f"expected input {index}, but got none")

    def all_inputs(self) -> list[Tensor]:
        return [self.input(index) for index in range(len(self.inputs))]

    def attribute(self, name: str, default: T) -> T:
        value: Any = self.attributes.pop(name, default)
        value = value.decode(errors="replace") if isinstance(value, bytes) else value
        if not isinstance(value, type(default)):
            kind = type(default).__name__
            raise Error(f"expected attribute '{name}' to be {kind}, but got {value!r}")
        return value

    def integers(self, name: str, index: int) -> list[int] | None:
        """What older opsets give as an attribute, and newer ones as an input."""
        if name in self.attributes:
            return self.attribute(name, [0])
        tensor = self.optional(index)
        if tensor is None:
            return None
        if not isinstance(tensor, Constant) or tensor.type.is_float:
            raise Error(f"expected constant integers for '{name}', but got another tensor")
        return [int(number) for number in tensor.array.flat]


def resolve_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"expected an axis from {-rank} to {rank - 1}, but got {axis}")
    return axis % rank


Translator = Callable[[Builder, Node], Tensor | Sequence[Tensor]]

# By type, after the domain and a dot unless that is ONNX's own.
TRANSLATORS: dict[str, Translator] = {}


def translates(*types: str) -> Callable[[Translator], Translator]:
    def register(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(types, translator))
        return translator

    return register
