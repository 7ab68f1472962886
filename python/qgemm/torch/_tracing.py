"""Finds what a module's own Python does between two products, and what that depends on.

The Python runs on real tensors, so that tests of types and work in place mean what they always do.
Whatever is not an elementwise function of the sums, or could change unnoticed, is refused.
"""

import dis
import functools
import inspect
import operator
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from qgemm.epilogue import KNOWN_FUNCTIONS
from qgemm.errors import Error
from qgemm.torch._classes import Module, get_own_class, is_altered
from qgemm.torch._parts import Tensor

_CONSTANTS = (bool, int, float, str, types.NoneType)
_ATTRIBUTE_READS = ("LOAD_ATTR", "LOAD_METHOD")
_SPLITS = ("chunk", "split", "split_with_sizes", "tensor_split", "narrow", "__getitem__")
_PREDICATES: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name)
    for name in ("lt", "le", "gt", "ge", "eq", "ne", "__eq__", "__and__", "__or__", "__invert__")
}
# A number may come first in an operator, but not in PyTorch's function of that name.
_OPERATORS: dict[str, Callable[..., Any]] = {
    **_PREDICATES,
    "__pow__": operator.pow,
    "__ipow__": operator.pow,
    "__rsub__": lambda a, b: b - a,
    "__rdiv__": lambda a, b: b / a,
    "__rpow__": lambda a, b: b**a,
}


class _Slot:
    """The number of the value that a tensor and its aliases now hold."""

    def __init__(self, number: int):
        self.number = number


@dataclass
class Reads:
    """What some Python has read of a module. None stands for the module that holds this."""

    module: Module | None
    children: dict[str, Module]
    constants: dict[str, Any] = field(default_factory=dict)
    functions: dict[str, Any] = field(default_factory=dict)

    def still_hold(self, root: Module) -> bool:
        module = root if self.module is None else self.module
        if len(module._modules) != len(self.children):
            return False
        for name, child in self.children.items():
            if module._modules.get(name) is not child:
                return False
        for name, value in self.constants.items():
            if getattr(module, name, None) != value:
                return False
        if not torch.compiler.is_compiling():
            for name, function in self.functions.items():
                if _find_attribute(module, name) is not function:
                    return False
        return True


def _find_attribute(module: Module, name: str) -> Any:
    """Unbound, and as the module's own class has it."""
    if name in module.__dict__ and name != "forward":
        return module.__dict__[name]
    return getattr(get_own_class(module), name, None)


class Trace(TorchFunctionMode):
    """Records the steps from some sums to one result. Calling it repeats them on other values."""

    def __init__(self, root: Module, rank: int):
        super().__init__()
        self.reads: list[Reads] = []
        self.is_interleaved: bool | None = None
        self._root, self._rows = root, [2] * (rank - 1)
        self._tensors: dict[int, tuple[Tensor, _Slot]] = {}
        self._wholes: dict[int, tuple[Tensor, list[_Slot]]] = {}
        self._inputs: dict[int, Tensor] = {}
        self._steps: dict[int, tuple[Any, ...]] = {}
        self._problem: str | None = None
        self._is_recording = False

    def refuse(self, problem: str) -> NoReturn:
        # The Python may catch the error.
        self._problem = self._problem or problem
        raise Error(problem)

    def _count(self) -> int:
        return len(self._inputs) + len(self._steps)

    def draw(self, columns: int) -> Tensor:
        """Numbers of many sizes, which leave PyTorch's random state alone."""
        was_recording, self._is_recording = self._is_recording, False
        where = {"dtype": torch.float32, "device": "cpu"}
        random = torch.Generator().manual_seed(self._count())
        numbers = torch.randn(*self._rows, columns, generator=random, **where) ** 3
        self._is_recording = was_recording
        return numbers

    def add_sums(self, columns: int) -> Tensor:
        """A further input. If it is the only one, the Python may split it into two."""
        sums, number = self.draw(columns), self._count()
        self._inputs[number] = self.draw(columns)
        self._tensors[id(sums)] = sums, _Slot(number)
        return sums

    def _split(self, function: Any, arguments: Any, options: Any) -> Any:
        """The halves of sums that nothing else has read become two inputs in their place."""
        whole = arguments[0]
        if id(whole) not in self._wholes:
            _, slot = self._tensors.pop(id(whole))
            if self._count() != 1:
                self.refuse("it splits more than the result of its only projection")
            self._wholes[id(whole)] = self._inputs[slot.number], [_Slot(0), _Slot(1)]
        original, slots = self._wholes[id(whole)]
        result = function(*arguments, **options)
        for half in tree_leaves(result):
            is_interleaved = half.stride(-1) == 2
            halves = (
                original.unflatten(-1, (-1, 2)).unbind(-1)
                if is_interleaved
                else original.chunk(2, -1)
            )
            places = [(each.shape, each.stride(), each.storage_offset()) for each in halves]
            place = half.shape, half.stride(), half.storage_offset()
            if place not in places or self.is_interleaved not in (None, is_interleaved):
                self.refuse("it does not split the result of its projection into gate and up")
            self.is_interleaved = is_interleaved
            self._inputs = dict(enumerate(halves))
            self._tensors[id(half)] = half, slots[places.index(place)]
        return result

    def __torch_function__(
        self, function: Any, _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = dict(options or {})
        if not self._is_recording:
            return function(*arguments, **options)
        name = function.__name__
        if name == "__get__":
            self.refuse(f"it reads the {function.__self__.__name__} of a tensor")
        if function is torch.nn.functional.dropout:
            if options["training"] and options["p"]:
                self.refuse("it drops values at random")
            return arguments[0]
        first = id(arguments[0]) if arguments else None
        if name in _SPLITS and (first in self._tensors or first in self._wholes):
            if any(isinstance(each, torch.Tensor) for each in tree_leaves(arguments[1:])):
                self.refuse("it indexes by a tensor")
            return self._split(function, arguments, options)

        tensors = [t for t in tree_leaves((arguments, options)) if isinstance(t, torch.Tensor)]
        if not tensors or any(id(tensor) not in self._tensors for tensor in tensors):
            self.refuse(f"it applies {name} to more than the results of its projections")
        kept = {key: value for key, value in options.items() if key != "inplace"}
        operands = tree_map_only(
            torch.Tensor, lambda t: _Slot(self._tensors[id(t)][1].number), (arguments, kept)
        )
        repeat, number = _OPERATORS.get(name), self._count()
        if repeat is None and function is getattr(torch.nn.functional, name, None):
            repeat = function
        # As a method, `where` takes its operands in another order.
        elif repeat is None and function is not torch.Tensor.where and "out" not in options:
            repeat = getattr(torch, name.removesuffix("_"), None)
        # It is not run, for it might draw random numbers.
        if repeat is None or not (name in _OPERATORS or name.removesuffix("_") in KNOWN_FUNCTIONS):
            self.refuse(f"it calls {name}, which epilogues lack")
        result = function(*arguments, **options)
        wanted = torch.bool if name in _PREDICATES else torch.float32
        if getattr(result, "dtype", None) != wanted or result.shape != tensors[0].shape:
            self.refuse(f"it calls {name}, which is not an elementwise function of numbers")
        self._steps[number] = repeat, *operands
        self._tensors.setdefault(id(result), (result, _Slot(number)))[1].number = number
        return result

    def conclude(self, result: Any) -> None:
        """Takes the tensor that the steps lead to."""
        if id(result) not in self._tensors:
            self.refuse("it passes on more than a function of the results of its projections")
        self._result = self._tensors[id(result)][1].number
        was_recording, self._is_recording = self._is_recording, False
        # A scripted function or an extension could have worked in place, unseen.
        if not torch.allclose(self(*self._inputs.values()), result, 1e-5, 1e-6, equal_nan=True):
            self.refuse("it changes values in a way that cannot be followed")
        self._is_recording = was_recording

    def __call__(self, *inputs: Any) -> Any:
        values = dict(zip(self._inputs, inputs, strict=True))
        for number, (function, *operands) in self._steps.items():
            arguments, options = tree_map_only(_Slot, lambda slot: values[slot.number], operands)
            values[number] = function(*arguments, **options)
        return values[self._result]

    def run(
        self, method: str | Callable[..., Any], x: Tensor, layers: dict[str, Callable[[Any], Any]]
    ) -> Any:
        """Calls a method of the root on `x`, with `layers` in the place of those children. A
        function is called as if it were one."""
        try:
            stand_in = _StandIn(self._root, self, layers)
            with self:
                self._is_recording = True
                result = method(stand_in, x) if callable(method) else getattr(stand_in, method)(x)
        except Exception as error:
            name = "forward" if callable(method) else method
            self.refuse(self._problem or f"its {name} cannot be followed: {error}")
        finally:
            self._is_recording = False
        if self._problem:
            self.refuse(self._problem)
        return result

    def check_function(self, function: Any, seen: set[Any]) -> None:
        """Refuses Python that reads a variable or a setting, for nothing could watch those."""
        function = getattr(function, "func", getattr(function, "__func__", function))
        if not inspect.isfunction(function) or function in seen or _is_known(function.__module__):
            return
        seen.add(function)
        instructions = _list_instructions(function.__code__)
        attributes = {each.argval for each in instructions if each.opname in _ATTRIBUTE_READS}
        names = {each.argval for each in instructions if each.opname == "LOAD_GLOBAL"}
        variables = {
            name: function.__globals__[name] for name in names & function.__globals__.keys()
        }
        for name, value in (variables | dict(inspect.getclosurevars(function).nonlocals)).items():
            if inspect.ismodule(value) and _is_known(value.__name__):
                for query in attributes - {"is_tensor"}:
                    if query.startswith(("is_", "get_")):
                        self.refuse(f"it asks {query}")
            elif inspect.isroutine(value) and (
                inspect.isfunction(value) or _is_known(value.__module__)
            ):
                self.check_function(value, seen)
            elif inspect.isclass(value) and (
                _is_known(value.__module__)
                or all(callable(getattr(value, each, len)) for each in attributes)
            ):
                for each in attributes:
                    self.check_function(getattr(value, each, None), seen)
            else:
                self.refuse(f"it reads the variable {name}, which may change")


def _list_instructions(code: types.CodeType) -> list[dis.Instruction]:
    """Those of inner functions too."""
    inner = [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return [*dis.get_instructions(code), *(i for each in inner for i in _list_instructions(each))]


def _is_known(package: str | None) -> bool:
    return (package or "").partition(".")[0] in ("torch", "math")


class _StandIn:
    """Lets a module's methods run, notes what they read, and lets them change nothing."""

    def __init__(self, module: Module, trace: Trace, layers: dict[str, Callable[[Any], Any]]):
        reads = Reads(None if module is trace._root else module, dict(module._modules))
        trace.reads.append(reads)
        children = {
            name: layers[name] if name in layers else _StandIn(child, trace, {})
            for name, child in module._modules.items()
            if child is not None
        }
        vars(self).update(_module=module, _trace=trace, _reads=reads, _modules=children)

    # This satisfies `isinstance` and `super`.
    __class__ = property(lambda self: get_own_class(self._module))

    def _bind(self, name: str, function: Any) -> Any:
        module, trace = self._module, self._trace
        self._reads.functions[name] = function
        # `super` reaches the others.
        for each in (function, *(vars(base).get(name) for base in self.__class__.__mro__)):
            trace.check_function(each, set())
        if isinstance(owner := getattr(function, "__self__", None), torch.nn.Module):
            if owner is not module:
                trace.refuse(f"it calls {name} of another module")
            return types.MethodType(function.__func__, self)
        is_method = inspect.getattr_static(self.__class__, name, None) is function
        return (
            types.MethodType(function, self)
            if is_method and inspect.isfunction(function)
            else function
        )

    def __getattr__(self, name: str) -> Any:
        module, trace, reads = self._module, self._trace, self._reads
        if name in self._modules:
            return self._modules[name]
        found = _find_attribute(module, name)
        if inspect.isroutine(found) or isinstance(found, functools.partial):
            return self._bind(name, found)
        value = getattr(module, name, None)
        if not isinstance(value, _CONSTANTS):
            trace.refuse(f"it reads {name}, which is not a constant")
        reads.constants[name] = value
        return getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._trace.refuse(f"it sets {name}")

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if is_altered(self._module) or type(self._module).__call__ is not torch.nn.Module.__call__:
            self._trace.refuse(
                f"its {type(self._module).__name__} has a hook or a forward of its own"
            )
        return self.forward(*arguments, **options)

    def __iter__(self) -> Iterator[Any]:
        yield from self.__getattr__("__iter__")()
