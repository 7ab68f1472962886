"""Registers qgemm with `transformers` and Dynamo once a program uses those, whose imports take
seconds."""

import contextlib
import importlib.metadata
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


def _register_quantizer() -> None:
    # A release that is too old must still work without qgemm.
    with contextlib.suppress(ImportError):
        importlib.import_module("qgemm.torch.loading.quantizer")


def _compile_graph(*arguments: Any, **options: Any) -> Any:
    from qgemm.torch.compiler.backend import compile_graph

    return compile_graph(*arguments, **options)


def _register_backend() -> None:
    """A package that was never installed has no entry point."""
    if not importlib.metadata.entry_points(group="torch_dynamo_backends", name="qgemm"):
        sys.modules["torch._dynamo.backends.registry"].register_backend(_compile_graph, "qgemm")


class _Watcher:
    """A finder that leaves the search to the others, and registers after the import."""

    def __init__(self, trigger: str, register: Callable[[], None]):
        self._trigger, self._register, self._is_searching = trigger, register, False

    def find_spec(self, name: str, *_: Any) -> Any:
        if name != self._trigger or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == self._trigger:
                    self._register()

            spec.loader.exec_module = execute_and_register
        return spec


def register_on_use() -> None:
    for trigger, register in (
        # No model loads without it, and all that the quantizer needs is complete when it is.
        ("transformers.modeling_utils", _register_quantizer),
        ("torch._dynamo.backends.registry", _register_backend),
    ):
        if trigger in sys.modules:
            register()
        else:
            sys.meta_path.insert(0, _Watcher(trigger, register))
