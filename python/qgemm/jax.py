"""Calls compiled functions from JAX, also under `jax.jit`."""

import ctypes
import functools
import hashlib
import uuid
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qgemm.errors import Error
from qgemm.runtime.dtypes import to_dtype, to_element, to_scalar
from qgemm.runtime.function import Function
from qgemm.runtime.library import BACKENDS, CURRENT_DEVICE, Operands, TensorType, library
from qgemm.runtime.program import Entry, Kernels, Launcher

__all__ = ["wrap"]

# XLA promises less alignment than workspace needs.
_WORKSPACE_SLACK = 256

# By key. XLA's executables may run them at any later time.
_entries: dict[str, Entry] = {}


@functools.cache
def _register(platform: str) -> str:
    """Each platform has its own target, so that no back end gets the other's memory."""
    target = f"qgemm_{platform.lower()}"
    jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(library().qgemmXlaHandler), platform)
    return target


def _to_array(entry: Entry, index: int, value: Any) -> Any:
    if isinstance(value, int | float) and not isinstance(value, np.generic):
        value = to_scalar(value, entry.arguments[index]["type"], entry.describe(index))
    return jnp.asarray(value)


def _describe_result(result: TensorType) -> Any:
    dtype = to_dtype(result.element)
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise Error(f"expected jax_enable_x64 for a result of {dtype}, but it is off")
    return jax.ShapeDtypeStruct(result.shape, dtype)


def _add_call(entry: Entry, identity: str, types: tuple[TensorType, ...]) -> tuple[str, list[Any]]:
    """Tells the handler about one set of shapes. Returns its key, and what XLA is to allocate."""
    results = entry.infer_results(types)
    outputs = [_describe_result(result) for result in results]
    module, program, workspace = ctypes.c_void_p(), ctypes.c_void_p(), 0
    if isinstance(entry.program, Kernels):
        module = entry.program.lasting_module(CURRENT_DEVICE)
        workspace = Launcher(entry, types, CURRENT_DEVICE).workspace_bytes
    else:
        program = entry.program.handle
    key = hashlib.sha256(repr((identity, entry.backend, entry.name, types)).encode()).hexdigest()
    _entries.setdefault(key, entry)
    operands = Operands(types, results)
    library().qgemmXlaAddCall(
        key.encode(), module, program, BACKENDS[entry.backend], entry.handle, operands.address
    )
    spare = workspace + _WORKSPACE_SLACK if workspace else 0
    return key, [*outputs, jax.ShapeDtypeStruct((spare,), np.uint8)]


def wrap(function: Function) -> Callable[..., Any]:
    """What `qgemm.compile` returned, as a function on JAX's arrays and tracers."""
    if not isinstance(function, Function):
        raise Error(f"expected a qgemm.Function, but got {type(function).__name__}")
    entry = function.entry
    target = _register("CUDA" if function.backend == "gpu" else "cpu")
    # Equal kernels get equal keys in every process, which JAX's cache of executables needs.
    identity = uuid.uuid4().hex if function.backend == "eval" else f"{function.plan}{function.ptx}"
    add_call = functools.cache(functools.partial(_add_call, entry, identity))

    def call(*arguments: Any) -> Any:
        if len(arguments) != len(entry.arguments):
            expected = len(entry.arguments)
            raise Error(
                f"expected {expected} arguments for '{entry.name}', but got {len(arguments)}"
            )
        arrays = [_to_array(entry, index, value) for index, value in enumerate(arguments)]
        key, outputs = add_call(
            tuple(TensorType(to_element(a.dtype.name), a.shape) for a in arrays)
        )
        *results, _ = jax.ffi.ffi_call(target, outputs, vmap_method="sequential")(*arrays, key=key)
        return results[0] if len(results) == 1 else tuple(results)

    return call
