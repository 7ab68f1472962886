"""ONNX's standard interface for running models. The module serves as a back end too."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import qgemm
from qgemm.errors import Error
from qgemm.ir.types import Array
from qgemm.onnx._importer import Model, find_inputs, import_model, load, located, refine
from qgemm.onnx._layout import check_indices
from qgemm.onnx._tensors import NeedsShapesError

_REMEMBERED_SHAPES = 16
_DEFAULT_BACKENDS = {"CPU": "eval", "CUDA": "gpu"}
# ONNX's test runner hands a case's tolerances to the back end.
_TEST_OPTIONS = {"rtol", "atol"}

Shapes = tuple[tuple[str, tuple[int, ...]], ...]


def _to_array(value: Any) -> Array:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value)


def _to_signless(array: Array) -> Array:
    """A function takes unsigned bytes for every type of one byte or less."""
    return array.view(np.uint8) if array.itemsize == 1 and array.dtype != np.bool_ else array


class _Executable:
    """One translation of a model, compiled, with its weights where it runs."""

    def __init__(
        self,
        model: onnx.ModelProto,
        options: dict[str, Any],
        modes: dict[str, Any],
        gpu: int,
        shapes: Shapes,
    ):
        self.imported = import_model(model, shapes=dict(shapes), **modes)
        self.function = qgemm.compile(self.imported.mlir, **options)
        self._gpu = gpu
        self._weights = [self._place(weight) for weight in self.imported.weights]

    def _place(self, array: Array) -> Array | qgemm.DeviceArray:
        if self.function.backend == "gpu":
            return qgemm.DeviceArray.from_numpy(_to_signless(array), self._gpu)
        return _to_signless(array)

    def __call__(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        for name, extent in self.imported.index_limits.items():
            with located(f"input '{name}'"):
                check_indices(inputs[name], extent)
        results = self.function(*map(self._place, inputs.values()), *self._weights)
        results = results if isinstance(results, tuple) else (results,)
        arrays = (r.numpy() if isinstance(r, qgemm.DeviceArray) else r for r in results)
        outputs = zip(self.imported.outputs.items(), arrays, strict=True)
        return {name: array.view(dtype) for (name, dtype), array in outputs}


class BackendRep(base.BackendRep):
    """A compiled model.

    `function` is the `qgemm.Function` that ran last, or will run. It is None until the first run
    if the model has to be compiled for the shapes of its inputs.
    """

    def __init__(
        self, model: onnx.ModelProto, options: dict[str, Any], modes: dict[str, Any], gpu: int
    ):
        self._inputs = find_inputs(model.graph)
        self._output_names = [info.name for info in model.graph.output]
        self._outputs = base.namedtupledict("Outputs", self._output_names)
        self.function: qgemm.Function | None = None
        try:
            executable = _Executable(model, options, modes, gpu, ())
        except NeedsShapesError:
            # The caller may change the model before the next translation.
            translate = functools.partial(_Executable, copy.deepcopy(model), options, modes, gpu)
            self._compile: Callable[[Shapes], _Executable]
            self._compile = functools.lru_cache(_REMEMBERED_SHAPES)(translate)
        else:
            self._compile, self.function = lambda _: executable, executable.function

    def _name_inputs(self, inputs: Any) -> dict[str, Array]:
        names = list(self._inputs)
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(names):
                raise Error(f"expected the inputs {names}, but got {len(values)} values")
            inputs = dict(zip(names, values, strict=True))
        if inputs.keys() != set(names):
            raise Error(f"expected the inputs {names}, but got {list(inputs)}")
        arrays = {name: _to_array(inputs[name]) for name in names}
        for name, array in arrays.items():
            type, shape = self._inputs[name]
            with located(f"input '{name}'"):
                if array.dtype != type.dtype:
                    raise Error(f"expected {type.dtype}, but got {array.dtype}")
                refine(shape, array.shape)
        return arrays

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes arrays in order or by name. The outputs can be indexed both ways too."""
        arrays = self._name_inputs(inputs)
        shapes = tuple((name, array.shape) for name, array in arrays.items())
        executable = self._compile(shapes)
        self.function = executable.function
        results = executable(arrays)
        return self._outputs(*(results[name] for name in self._output_names))


class Backend(base.Backend):
    @classmethod
    def prepare(
        cls,
        model: Model,
        device: str = "CPU",
        backend: str | None = None,
        chip: str | None = None,
        *,
        strict: bool = False,
        one_kernel: bool = True,
        **kwargs: Any,
    ) -> BackendRep:
        """`backend` and `chip` go to `qgemm.compile`; `device` gives the default back end."""
        for name in kwargs.keys() - _TEST_OPTIONS:
            raise Error(f"expected the options backend, chip, strict or one_kernel, but got {name}")
        kind, _, number = device.partition(":")
        if kind not in _DEFAULT_BACKENDS or not (number or "0").isdecimal():
            raise Error(f"expected the device CPU, CUDA or CUDA:N, but got {device!r}")
        options = {"backend": backend or _DEFAULT_BACKENDS[kind], "chip": chip}
        modes = {"strict": strict, "one_kernel": one_kernel}
        return BackendRep(load(model), options, modes, int(number or 0))

    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind = device.partition(":")[0]
        return kind == "CPU" or (kind == "CUDA" and qgemm.gpu_chip() is not None)

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            import_model(model)
        except Error as error:
            return isinstance(error, NeedsShapesError)
        return True

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        if len(inputs) != len(names):
            raise Error(f"expected the inputs {names}, but got {len(inputs)} values")
        arrays = dict(zip(names, map(_to_array, inputs), strict=True))
        helper = onnx.helper
        infos = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
        version = kwargs.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], "node", infos, outputs),
            opset_imports=[helper.make_opsetid(node.domain, version)],
        )
        return cls.run_model(model, arrays, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
