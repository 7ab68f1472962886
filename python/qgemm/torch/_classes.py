"""Changes what a module is, in place, so that its hooks, attributes and owners stay."""

import functools
from typing import Any

Module = Any


def combine(ours: Any, own: Any, keeps_forward: bool) -> Any:
    """A class that is both. `ours` comes first, except perhaps for `forward`."""
    return _define(ours, own, keeps_forward)


@functools.cache
def _define(ours: Any, own: Any, keeps_forward: bool) -> type:
    def forward(self: Module, *arguments: Any, **options: Any) -> Any:
        return own.forward(self, *arguments, **options)

    members = {
        "own_class": own,
        # Whoever calls `type(module)(...)`, as a slice of a Sequential does, has own's arguments.
        "__new__": lambda _, *arguments, **options: own(*arguments, **options),
        "__reduce_ex__": lambda self, _: (_create, (ours, own, keeps_forward), self.__getstate__()),
        "_get_name": lambda _: f"{ours.__name__}[{own.__name__}]",
    }
    if keeps_forward:
        members["forward"] = forward
    # `transformers` finds layers by the names of their classes.
    return type(own.__name__, (ours, own), members)


def _create(ours: type, own: type, keeps_forward: bool) -> Module:
    return object.__new__(combine(ours, own, keeps_forward))


def get_own_class(module: Module) -> Any:
    """The class that a module had before it was combined."""
    return getattr(type(module), "own_class", type(module))


def is_altered(module: Module) -> bool:
    """Whether a call of the module does more than the `forward` of its class."""
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in module.__dict__)
