"""What NumPy and PyTorch call the ops that move and reduce elements."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from qgemm.epilogue import exp, log, rsqrt, sqrt, where
from qgemm.errors import Error
from qgemm.ops.arrays.values import Array, concatenate, multiply

# PyTorch's keywords, as NumPy has them.
_KEYWORDS = {"dim": "axis", "dims": "axis", "keepdim": "keepdims", "shift": "shifts"}
_Axes = int | Sequence[int] | None


class _Extremes(NamedTuple):
    values: Array
    indices: Array


def _list_axes(x: Array, axis: _Axes) -> list[int]:
    axes = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
    return [x.find_axis(each) for each in axes]


def _list_last_axes(x: Array, shape: Sequence[int]) -> range:
    if x.extents[-len(shape) :] != tuple(shape):
        raise Error(f"expected an array whose shape ends in {tuple(shape)}, but got {x.extents}")
    return range(-len(shape), 0)


def _rename(options: dict[str, Any]) -> dict[str, Any]:
    return {_KEYWORDS.get(key, key): value for key, value in options.items()}


def _unpack(values: tuple[Any, ...]) -> Sequence[Any]:
    """Methods take a shape as one argument or as several."""
    return values[0] if len(values) == 1 and isinstance(values[0], tuple | list) else values


def _drop(x: Array, axes: Sequence[int]) -> Array:
    return x.to_shape([n for axis, n in enumerate(x.extents) if axis not in axes])


def _reshape(x: Array, *extents: Any, shape: Any = None) -> Array:
    return x.to_shape(_unpack(extents or (shape,)))


def _flatten(x: Array, start_dim: int = 0, end_dim: int = -1) -> Array:
    start, end = x.find_axis(start_dim), x.find_axis(end_dim) + 1
    return x.to_shape([*x.extents[:start], -1, *x.extents[end:]])


def _unflatten(x: Array, axis: int, sizes: Sequence[int]) -> Array:
    axis = x.find_axis(axis)
    return x.to_shape([*x.extents[:axis], *sizes, *x.extents[axis + 1 :]])


def _unsqueeze(x: Array, axis: int) -> Array:
    axis = range(x.ndim + 1)[axis]
    return x.to_shape([*x.extents[:axis], 1, *x.extents[axis:]])


def _squeeze(x: Array, axis: _Axes = None) -> Array:
    axes = _list_axes(x, axis)
    x._trace.expect_static([x.extents[each] for each in axes])
    return _drop(x, [each for each in axes if x.extents[each] == 1])


def _permute(x: Array, *order: Any, axes: Any = None, axis: Any = None) -> Array:
    order = order or (axes or axis or tuple(range(x.ndim))[::-1],)
    return x.permute_axes(_unpack(order))


def _swap(x: Array, first: int, second: int) -> Array:
    axes = list(range(x.ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return x.permute_axes(axes)


def _transpose_method(x: Array, *axes: Any) -> Array:
    """Two axes are swapped, as in PyTorch."""
    x._trace.uses_torch |= len(axes) == 2
    return _swap(x, *axes) if len(axes) == 2 else _permute(x, *axes)


def _flip(x: Array, axis: _Axes = None) -> Array:
    for each in _list_axes(x, axis):
        x = x.take_range(each, slice(None, None, -1))
    return x


def _concatenate(arrays: Sequence[Array], axis: int = 0) -> Array:
    return concatenate(arrays, axis)


def _stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    return concatenate([_unsqueeze(each, axis) for each in arrays], axis)


def _roll(x: Array, shifts: int, axis: int) -> Array:
    place = -shifts % _measure(x, axis)
    return concatenate(_cut(x, [place], axis)[::-1], axis) if place else x


def _repeat(x: Array, repeats: int, axis: int) -> Array:
    axis = x.find_axis(axis)
    return _flatten(_stack([x] * repeats, axis + 1), axis, axis + 1)


def _measure(x: Array, axis: int) -> int:
    x._trace.expect_static([x.extents[x.find_axis(axis)]])
    return cast(int, x.extents[axis])


def _cut(x: Array, places: Sequence[int], axis: int) -> tuple[Array, ...]:
    parts = itertools.pairwise([0, *places, None])
    return tuple(x.take_range(x.find_axis(axis), slice(*part)) for part in parts)


def _split_numpy(x: Array, parts: int | Sequence[int], axis: int = 0) -> tuple[Array, ...]:
    if not isinstance(parts, int):
        return _cut(x, parts, axis)
    if _measure(x, axis) % parts:
        raise Error(f"expected an extent that {parts} divides, but got {_measure(x, axis)}")
    return _chunk(x, parts, axis)


def _split_torch(x: Array, sizes: int | Sequence[int], axis: int = 0) -> tuple[Array, ...]:
    if isinstance(sizes, int):
        return _cut(x, range(sizes, _measure(x, axis), sizes), axis)
    if sum(sizes) != _measure(x, axis):
        raise Error(f"expected sizes that add up to {_measure(x, axis)}, but got {sizes}")
    return _cut(x, list(itertools.accumulate(sizes))[:-1], axis)


def _chunk(x: Array, chunks: int, axis: int = 0) -> tuple[Array, ...]:
    return _split_torch(x, -(-_measure(x, axis) // chunks), axis)


def _unbind(x: Array, axis: int = 0) -> tuple[Array, ...]:
    return tuple(_squeeze(part, axis) for part in _split_torch(x, 1, axis))


def _reduce(combiner: str, x: Array, axis: _Axes = None, keepdims: bool = False) -> Array:
    axes = _list_axes(x, axis)
    result = x.reduce_axes(combiner, axes)
    return result if keepdims else _drop(result, axes)


_sum, _prod, _amax, _amin = (
    functools.partial(_reduce, name) for name in ("add", "multiply", "maximum", "minimum")
)


def _any(x: Array, axis: _Axes = None, keepdims: bool = False) -> Any:
    return _amax(x != 0, axis, keepdims) > 0


def _all(x: Array, axis: _Axes = None, keepdims: bool = False) -> Any:
    return _amin(x != 0, axis, keepdims) > 0


def _mean(x: Array, axis: _Axes = None, keepdims: bool = False) -> Any:
    count = multiply([_measure(x, each) for each in _list_axes(x, axis)])
    return _sum(x, axis, keepdims) / count


def _variance(x: Array, axis: _Axes = None, *, keepdims: bool = False, ddof: float = 0) -> Any:
    count = multiply([_measure(x, each) for each in _list_axes(x, axis)])
    distances = x - _mean(x, axis, keepdims=True)
    return _sum(distances * distances, axis, keepdims) / max(cast(int, count) - ddof, 0)


def _spread(name: str, library: str) -> Callable[..., Any]:
    """`var` or `std`. By default NumPy divides by n, and PyTorch by n - 1."""

    def find(x: Array, *operands: Any, **options: Any) -> Any:
        given = [options.pop(key) for key in ("ddof", "correction", "unbiased") if key in options]
        if not (given or library or "dim" in options):
            raise Error(f"expected {name} with 'ddof=', 'correction=' or 'dim=' in an epilogue")
        ddof = given[0] if given else library != "numpy"
        variance = _variance(x, *operands, **_rename(options), ddof=ddof)
        return variance if name == "var" else sqrt(variance)

    return find


def _rms_norm(x: Array, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Any:
    squares = _mean(cast(Array, x * x), _list_last_axes(x, normalized_shape), keepdims=True)
    normal = x * rsqrt(squares + (2.0**-23 if eps is None else eps))
    return normal if weight is None else normal * weight


def _layer_norm(
    x: Array, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    mean = _mean(x, _list_last_axes(x, normalized_shape), keepdims=True)
    normal = _rms_norm(x - mean, normalized_shape, weight, eps)
    return normal if bias is None else normal + bias


def _argmax(x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
    if axis is None:
        found = _argmax(_flatten(x), 0)
        return found.to_shape([1] * x.ndim) if keepdims else found
    found = x.find_greatest(x.find_axis(axis))
    return _unsqueeze(found, axis) if keepdims else found


def _argmin(x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
    return _argmax(-x, axis, keepdims)


def _extreme(name: str, library: str) -> Callable[..., Any]:
    """NumPy's `max` gives the values along an axis, and PyTorch's the indices too."""
    values, indices = (_amax, _argmax) if name == "max" else (_amin, _argmin)

    def find(x: Array, *operands: Any, **options: Any) -> Any:
        if operands and not library:
            raise Error(f"expected a{name}, or {name} with 'axis=' or 'dim=', in an epilogue")
        is_torch = library == "torch" or "dim" in options
        options = _rename(options)
        found = values(x, *operands, **options)
        if not is_torch or not (operands or options):
            return found
        return _Extremes(found, indices(x, *operands, **options))

    return find


def _logsumexp(x: Array, axis: _Axes, keepdims: bool = False) -> Any:
    peak = _amax(x, axis, keepdims=True)
    total = log(_sum(exp(x - peak), axis, keepdims=True)) + peak
    # An infinite peak is the result, where the terms are NaN.
    result = where(abs(peak) == float("inf"), peak, total)
    return result if keepdims else _drop(result, _list_axes(x, axis))


def _softmax(x: Array, axis: int, _stacklevel: int = 0, dtype: None = None) -> Any:
    if axis is None or dtype is not None:
        raise Error("expected softmax with a dimension and no dtype in an epilogue")
    terms = exp(x - _amax(x, axis, keepdims=True))
    return terms / _sum(terms, axis, keepdims=True)


def _size(x: Array, axis: int | None = None) -> Any:
    return x.shape if axis is None else x.shape[axis]


_SHARED: dict[str, Callable[..., Any]] = {
    "reshape view": _reshape,
    "flatten ravel": _flatten,
    "unflatten": _unflatten,
    "unsqueeze expand_dims": _unsqueeze,
    "squeeze": _squeeze,
    "permute permute_dims": _permute,
    "swapaxes": _swap,
    "flip": _flip,
    "concatenate concat cat": _concatenate,
    "stack": _stack,
    "chunk": _chunk,
    "unbind": _unbind,
    "roll": _roll,
    "repeat_interleave": _repeat,
    "matmul": Array.__matmul__,
    "sum": _sum,
    "prod": _prod,
    "any": _any,
    "all": _all,
    "mean": _mean,
    "amax": _amax,
    "amin": _amin,
    "argmax": _argmax,
    "argmin": _argmin,
    "logsumexp": _logsumexp,
    "softmax": _softmax,
    "rms_norm": _rms_norm,
    "layer_norm": _layer_norm,
    "contiguous float": lambda x: x,
}
# Where the libraries give one name different meanings. "" stands for methods.
_OWN: dict[str, dict[str, Callable[..., Any]]] = {
    "numpy": {"split": _split_numpy, "transpose": _permute, "repeat": _repeat},
    "torch": {"split": _split_torch, "transpose": _swap},
    "": {"split": _split_torch, "transpose": _transpose_method},
}
_OWN[""]["size"] = _size
_BY_NAME = {name: function for names, function in _SHARED.items() for name in names.split()}


def find_function(name: str, library: str) -> Callable[..., Any] | None:
    if name in ("max", "min"):
        return _extreme(name, library)
    if name in ("var", "std"):
        return _spread(name, library)
    if (function := _OWN[library].get(name) or _BY_NAME.get(name)) is None:
        return None

    def call(*operands: Any, **options: Any) -> Any:
        return function(*operands, **_rename(options))

    return call
