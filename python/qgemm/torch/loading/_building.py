"""Runs `from_pretrained` of `transformers` without its effects on other threads.

While it builds a model, it changes PyTorch's default type and patches functions for the whole
process. So the model is built here, with settings of this thread alone, and handed to it.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import transformers
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves


def _decides_type(argument: Any) -> bool:
    if isinstance(argument, torch.Tensor):
        return bool(argument.is_floating_point() or argument.is_complex())
    return isinstance(argument, torch.dtype | np.ndarray)


class _DefaultType(TorchFunctionMode):
    """`torch.set_default_dtype` for one thread."""

    def __init__(self, dtype: Any):
        super().__init__()
        self._dtype = dtype

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if function is torch.linspace:
            # Models read its values, for rates of dropout.
            kwargs.setdefault("device", "cpu")
        result = function(*args, **kwargs)
        if not isinstance(result, torch.Tensor) or result.dtype != torch.get_default_dtype():
            return result
        is_cast = function in (torch.Tensor.float, torch.Tensor.type)
        is_chosen = is_cast or any(map(_decides_type, tree_leaves((args, kwargs))))
        return result if is_chosen else result.to(self._dtype)


def build(config: Any, dtype: Any) -> Any:
    """A causal language model on the meta device, in the types that it would be loaded in."""
    with torch.device("meta"), _DefaultType(dtype):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=None)
    kept = model._get_dtype_plan(dtype)
    pattern = transformers.core_model_loading.build_glob_alternation(list(kept))[0]
    for name, module in model.named_modules():
        if isinstance(module, transformers.PreTrainedModel):
            module.config.dtype = dtype
        # These ask for the default type by name, or use `torch.FloatTensor`, which has no mode.
        if "Sinusoidal" in type(module).__name__:
            module.to(dtype)
        for key, parameter in module.named_parameters(name, recurse=False):
            if kept and pattern.search(key):
                parameter.data = parameter.data.float()
            elif not parameter.is_meta and parameter.is_floating_point():
                parameter.data = parameter.data.to(dtype)
    return model


@contextlib.contextmanager
def _without_progress_bar() -> Iterator[None]:
    """Other threads keep theirs."""
    thread = [threading.get_ident()]

    def make(factory: Any, args: Any, kwargs: Any) -> Any:
        if threading.get_ident() in thread:
            return factory(*args, **kwargs | {"disable": True})
        return previous(factory, args, kwargs) if previous else factory(*args, **kwargs)

    previous = None
    previous = transformers.utils.logging.set_tqdm_hook(make)
    try:
        yield
    finally:
        thread.clear()
        transformers.utils.logging.set_tqdm_hook(previous)


def fill(model: Any, progress: bool, **options: Any) -> None:
    """`options` are those of `from_pretrained`."""

    def get_model(_: type, config: Any) -> Any:
        model.config.quantization_config = config.quantization_config
        return model

    members = {
        "__new__": get_model,
        "__module__": type(model).__module__,
        "get_init_context": classmethod(lambda *_: []),
    }
    builder: Any = type(type(model).__name__, (type(model),), members)
    # Otherwise it takes a default device for a device map.
    with torch.device("cpu"), contextlib.nullcontext() if progress else _without_progress_bar():
        builder.from_pretrained(None, config=model.config, dtype=model.config.dtype, **options)
