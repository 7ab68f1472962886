"""Registers qgemm with `transformers` once a program uses that, whose import takes seconds."""

import contextlib
import importlib.util
import sys
from types import ModuleType
from typing import Any

# No model loads without it, and all that the quantizer needs is complete when it is.
_TRIGGER = "transformers.modeling_utils"


def _register() -> None:
    # A release that is too old must still work without qgemm.
    with contextlib.suppress(ImportError):
        importlib.import_module("qgemm.torch.loading.quantizer")


class _Watcher:
    """A finder that leaves the search to the others, and registers after the import."""

    _is_searching = False

    def find_spec(self, name: str, *_: Any) -> Any:
        if name != _TRIGGER or self._is_searching:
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
                if module.__name__ == _TRIGGER:
                    _register()

            spec.loader.exec_module = execute_and_register
        return spec


def register_on_use() -> None:
    if _TRIGGER in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _Watcher())
