"""Translates a model's graph, node by node."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from qgemm.errors import Error
from qgemm.ir.types import U8, Array, Dynamic, Extent, Tensor, Type, Value

# These fill the table of translators.
from qgemm.onnx import _elementwise, _layout, _products, _qlinear, _quantization  # noqa: F401
from qgemm.onnx._builder import Builder
from qgemm.onnx._node import TRANSLATORS, Node
from qgemm.onnx._tensors import (
    TYPES,
    Constant,
    NeedsShapesError,
    Shape,
    find_type,
    measure_delay,
)

Model: TypeAlias = onnx.ModelProto | bytes | str | os.PathLike[str]

# Writing a tensor recurses through those that it has put off.
_LONGEST_DELAY = 32


@dataclass(frozen=True)
class ImportedModel:
    """The function in `mlir` takes the inputs and then the weights, and returns the outputs."""

    mlir: str
    inputs: dict[str, np.dtype[Any]]
    outputs: dict[str, np.dtype[Any]]
    weights: tuple[Array, ...]
    # For the inputs that are indices, the extent that they pick from.
    index_limits: dict[str, int]


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(f"{place}: error: {error}") from None


def load(model: Model) -> onnx.ModelProto:
    try:
        if isinstance(model, bytes):
            model = onnx.load_model_from_string(model)
        elif isinstance(model, str | os.PathLike):
            model = onnx.load_model(model)
    except (OSError, ValueError, DecodeError, onnx.checker.ValidationError) as error:
        raise Error(f"cannot read the model: {error}") from None
    if not isinstance(model, onnx.ModelProto):
        raise Error(f"expected a ModelProto, its bytes or a path, but got {type(model).__name__}")
    if not model.graph.output:
        raise Error("expected a model with outputs, but got none")
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def find_inputs(graph: onnx.GraphProto) -> dict[str, tuple[Type, Shape | None]]:
    """The inputs that have no initializer."""
    initialized = {tensor.name for tensor in graph.initializer}
    inputs = {}
    for info in graph.input:
        if info.name not in initialized:
            tensor = info.type.tensor_type
            with located(f"input '{info.name}'"):
                type = find_type(tensor.elem_type)
            dims = enumerate(tensor.shape.dim)
            shape = tuple(_read_extent(dim, f"{info.name}[{number}]") for number, dim in dims)
            inputs[info.name] = (type, shape if tensor.HasField("shape") else None)
    return inputs


def _read_extent(dim: onnx.TensorShapeProto.Dimension, place: str) -> Extent:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return Dynamic((dim.dim_param if dim.dim_param.isidentifier() else place,))


def _describe(node: onnx.NodeProto, number: int) -> tuple[str, str]:
    """The node's type, and how messages name the node."""
    type = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
    return type, f"node {repr(node.name) if node.name else number} ({type})"


def _check_nodes(model: onnx.ModelProto) -> None:
    context = onnx.checker.C.CheckerContext()
    context.ir_version = model.ir_version
    context.opset_imports = {opset.domain: opset.version for opset in model.opset_import}
    for number, node in enumerate(model.graph.node):
        type, place = _describe(node, number)
        if type not in TRANSLATORS:
            raise Error(f"{place}: error: this type of node is not supported")
        try:
            onnx.checker.check_node(node, context)
        except onnx.checker.ValidationError as error:
            raise Error(f"{place}: error: {error}") from None


def _to_bytes(builder: Builder, tensor: Tensor) -> Tensor:
    """NumPy gives each element of under 8 bits a byte, with zeros above it."""
    if not tensor.type.is_packed:
        return tensor
    bits = TYPES[f"uint{tensor.type.bits}"]
    return builder.map(lambda x: x.bitcast(bits).cast(U8), tensor)


def _from_bytes(builder: Builder, argument: Value, tensor: Tensor) -> Tensor:
    if not tensor.type.is_packed:
        return argument
    bits = TYPES[f"uint{tensor.type.bits}"]
    return builder.map(lambda x: x.cast(bits).bitcast(tensor.type), argument)


class _Translation:
    def __init__(self, graph: onnx.GraphProto, builder: Builder):
        self.builder = builder
        self.tensors: dict[str, Tensor] = {}
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}

    @contextlib.contextmanager
    def at(self, place: str) -> Iterator[None]:
        self.builder.place = place
        with located(place):
            yield

    def find(self, name: str) -> Tensor:
        if name not in self.tensors:
            if name not in self._initializers:
                raise Error(f"expected '{name}' to be defined earlier, but it is not")
            self.tensors[name] = Constant.parse(self._initializers[name])
        return self.tensors[name]

    def add_input(self, name: str, tensor: Tensor) -> None:
        argument = self.builder.input(U8 if tensor.type.is_packed else tensor.type, tensor.shape)
        self.tensors[name] = _from_bytes(self.builder, argument, tensor)

    def add_node(self, type: str, proto: onnx.NodeProto) -> None:
        node = Node(proto, [self.find(name) if name else None for name in proto.input])
        results = TRANSLATORS[type](self.builder, node)
        results = [results] if isinstance(results, Tensor) else results
        for name in node.attributes:
            raise Error(f"the attribute '{name}' is not supported")
        if len(results) != len(proto.output):
            raise Error(f"expected {len(results)} outputs, but got {len(proto.output)}")
        for name, result in zip(proto.output, results, strict=True):
            is_overdue = measure_delay(result) > _LONGEST_DELAY
            self.tensors[name] = self.builder.write(result) if is_overdue else result


def refine(declared: Shape | None, given: Sequence[int] | None) -> Shape:
    """The shape of an input. One that is given must agree with the static extents."""
    if given is None:
        if declared is None:
            raise NeedsShapesError("expected a shape, but got none")
        return declared
    shape = tuple(map(int, given))
    if declared is not None and (
        len(shape) != len(declared)
        or any(isinstance(e, int) and e != n for e, n in zip(declared, shape, strict=True))
    ):
        raise Error(f"expected the shape {list(declared)}, but got {list(shape)}")
    return shape


def import_model(
    model: Model,
    *,
    strict: bool = False,
    one_kernel: bool = True,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> ImportedModel:
    """Translates a model, its bytes or its file to MLIR.

    `strict` keeps ONNX's roundings in products. Without `one_kernel`, further launches may prepare
    the operands of large ones. `shapes` fixes the dynamic extents of inputs.
    """
    model, shapes = load(model), shapes or {}
    _check_nodes(model)
    graph, inputs = model.graph, find_inputs(model.graph)
    for name in shapes.keys() - inputs.keys():
        raise Error(f"expected shapes of the inputs {list(inputs)}, but got one of '{name}'")

    opsets = (opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx"))
    translation = _Translation(graph, Builder(strict, next(opsets, 0)))
    for name, (type, shape) in inputs.items():
        with translation.at(f"input '{name}'"):
            translation.add_input(name, Tensor(type, refine(shape, shapes.get(name))))
    for number, node in enumerate(graph.node):
        kind, place = _describe(node, number)
        with translation.at(place):
            translation.add_node(kind, node)

    builder, outputs, results = translation.builder, {}, []
    for info in graph.output:
        if info.name not in outputs:
            with translation.at(f"output '{info.name}'"):
                tensor = translation.find(info.name)
                outputs[info.name] = tensor.type.dtype
                results.append(builder.write(_to_bytes(builder, tensor)))
    limits = sorted(builder.indices, key=lambda pair: -pair[1])
    return ImportedModel(
        builder.finish("main", results, as_written=bool(strict), one_kernel=bool(one_kernel)),
        {name: type.dtype for name, (type, _) in inputs.items()},
        outputs,
        tuple(builder.weights),
        {
            name: n
            for indices, n in limits
            for name in inputs
            if translation.tensors[name] is indices
        },
    )
