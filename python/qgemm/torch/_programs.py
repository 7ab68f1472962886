"""The op that runs a region's program in a compiled graph."""

import base64
import functools
import json
import os
import warnings
import zlib
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import astuple, dataclass
from typing import Any

import torch

from qgemm.runtime.eager import Call, EagerCalls, is_plain
from qgemm.runtime.function import REMEMBERED_FUNCTIONS, Function, compile
from qgemm.runtime.library import TensorType
from qgemm.runtime.pytorch import element_of
from qgemm.torch._joining import are_joined
from qgemm.torch._parts import Tensor, on_device
from qgemm.torch._products import SlowPathWarning, warn_if_slow

_MOST_THREADS = 8


@functools.cache
def _get_pool(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads."""
    return ThreadPoolExecutor(min(_MOST_THREADS, len(os.sched_getaffinity(process))), "qgemm")


def _compile(text: str, device: Any) -> Function:
    with on_device(device):
        return compile(text)


@functools.lru_cache(REMEMBERED_FUNCTIONS)
def start_compiling(text: str, device: Any) -> Future[Function]:
    """Programs compile side by side, and while Inductor does."""
    return _get_pool(os.getpid()).submit(_compile, text, device)


@dataclass(frozen=True)
class Recipe:
    """Each of the `arguments` is some of the op's inputs and results, one after the other.

    `settled` is `text`, but may declare that no running kernel writes the arguments that `inputs`
    numbers. That is not so if they have to be copied first.
    """

    text: str
    settled: str
    arguments: Sequence[Sequence[int]]
    inputs: Sequence[int]

    def encode(self) -> str:
        """Short and on one line, because Inductor pastes it into its code several times."""
        return base64.b64encode(zlib.compress(json.dumps(astuple(self)).encode())).decode()


class _Runner:
    def __init__(self, recipe: Recipe):
        self._recipe, self._calls = recipe, EagerCalls()
        self._runs = [group for group in recipe.arguments if len(group) > 1]

    def __call__(self, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        tensors = [*inputs, *results]
        if not all(are_joined([tensors[place] for place in group]) for group in self._runs):
            problem = "copying weights in each call of a compiled graph; call join_weights"
            warnings.warn(problem, SlowPathWarning, stacklevel=1)
            self._prepare(tensors, results, False).run()
        elif not is_plain(results[0], results[0].get_device()):
            self._prepare(tensors, results).run()
        else:
            # Only its first tensor might be copied behind the program's back, and this one is not.
            self._calls.run(results[0], tensors, lambda _: self._prepare(tensors, results))

    def _prepare(
        self, tensors: list[Tensor], results: Sequence[Tensor], is_joined: bool = True
    ) -> Call:
        recipe = self._recipe
        arguments = [_join([tensors[place] for place in group]) for group in recipe.arguments]
        is_settled = is_joined and all(
            is_plain(arguments[place], results[0].get_device()) for place in recipe.inputs
        )
        text = recipe.settled if is_settled else recipe.text
        function = start_compiling(text, results[0].device).result()
        warn_if_slow(function, "a region of a compiled graph")
        # They have the right elements, but may count their rows in several dimensions.
        for place, buffer in enumerate(function.entry.arguments):
            shape = [size if isinstance(size, int) else -1 for size in buffer["shape"]]
            if arguments[place].ndim != len(shape):
                arguments[place] = arguments[place].reshape(shape)
        types = [TensorType(element_of(each.dtype), tuple(each.shape)) for each in arguments]
        shapes = [shape for _, shape in function.entry.infer_results(types)]
        return Call(function, arguments, (), out=[*map(torch.Tensor.view, results, shapes)])


def _join(parts: Sequence[Tensor]) -> Tensor:
    first = parts[0]
    if len(parts) == 1:
        return first
    shape = sum(map(len, parts)), first.shape[1]
    if are_joined(parts):
        return first.as_strided(shape, (shape[1], 1))
    return torch.cat([part.contiguous().view(torch.uint8) for part in parts]).view(first.dtype)


@functools.lru_cache(4 * REMEMBERED_FUNCTIONS)
def _find_runner(program: str) -> _Runner:
    return _Runner(Recipe(*json.loads(zlib.decompress(base64.b64decode(program)))))


def register_run(library: Any) -> None:
    schema = "run(str program, Tensor[] inputs, Tensor(a!)[] results) -> ()"
    name = library.define(schema, tags=[torch.Tag.needs_contiguous_strides])
    library.impl(
        name, lambda program, *tensors: _find_runner(program)(*tensors), "CompositeExplicitAutograd"
    )
    torch.library.register_fake(f"qgemm::{name}", lambda *_: None, lib=library)
