"""Builds qgemm's modules from the tensors that vLLM has loaded."""

import json
from dataclasses import replace
from typing import Any

import torch

import qgemm
from qgemm.torch import QuantizedExperts, QuantizedLinear, Weight, from_tensors
from qgemm.vllm._stored import Experts, Linear, Matrix, Tensor

# NVFP4's global scale in ModelOpt, and its reciprocal in compressed-tensors.
_GLOBAL_SCALES = ("weight_scale_2", "weight_global_scale")


def _read(matrix: Matrix) -> tuple[Weight, Tensor | None]:
    """One weight. If it has a global scale, that is 1, and each part's is returned beside it."""
    tensors, config, widths = dict(matrix.tensors), matrix.config, matrix.widths
    # The parts share their input, and the widest range clips it for none of them.
    for name, widest in (("input_scale", torch.max), ("input_global_scale", torch.min)):
        if name in tensors:
            tensors[name] = widest(tensors[name])
    factors = None
    for name in tensors.keys() & _GLOBAL_SCALES:
        factors = tensors[name].float() ** (1 if name == "weight_scale_2" else -1)
        tensors[name] = factors.new_ones(())
    scales = tensors.get("weight_scale")
    if scales is not None and scales.shape == (len(widths),):
        repeats = torch.tensor(widths, device=scales.device)
        tensors["weight_scale"] = scales.repeat_interleave(repeats)[:, None]
    weight = from_tensors(tensors, config)
    height = weight.quantized.format.block[0] or 1
    if any(width % height for width in widths[:-1]):
        raise qgemm.Error(f"expected parts of whole blocks of {height} rows, but got {widths[:3]}")
    return weight, factors


class Product:
    """Modules that stay out of vLLM's tree of modules. Equal `kind`s run the same kernels."""

    def __init__(self, modules: list[Any], dtype: Any, *details: object):
        self.modules, self._dtype = modules, dtype
        shapes = [(name, tensor.dtype, tensor.shape) for name, tensor in self.list_tensors()]
        self.kind = repr((modules, dtype, shapes, details))
        self.device = self.list_tensors()[0][1].device

    def list_tensors(self) -> list[tuple[str, Tensor]]:
        return [
            (f"qgemm_{index}_{name}", tensor)
            for index, module in enumerate(self.modules)
            for name, tensor in module.named_buffers(remove_duplicate=False)
        ]

    def share_with(self, layer: Any) -> None:
        """Makes its tensors the layer's parameters, which vLLM counts, saves and overwrites."""
        for index, module in enumerate(self.modules):
            for name, tensor in list(module.named_buffers(remove_duplicate=False)):
                parameter = torch.nn.Parameter(tensor, requires_grad=False)
                module.register_buffer(name, parameter)
                layer.register_parameter(f"qgemm_{index}_{name}", parameter)

    def list_rehearsals(self) -> list[int]:
        """Numbers of rows that between them need all of its programs."""
        return [1]

    def rehearse(self, rows: int) -> None:
        """A call, which compiles what it needs."""
        raise NotImplementedError


class LinearProduct(Product):
    """Has one module, or one for each part if their global scales differ or it `is_split`."""

    def __init__(self, stored: Linear, is_split: bool = False):
        weight, factors = _read(stored.matrix)
        weights, self._widths = [weight], stored.matrix.widths
        if factors is not None:
            q, is_split = weight.quantized, is_split or bool((factors != factors[0]).any())
            sizes = self._widths if is_split else [sum(self._widths)]
            weights = [
                replace(weight, quantized=qgemm.QuantizedTensor(q.format, data, scales, g.clone()))
                for data, scales, g in zip(
                    q.data.split(sizes), q.scales.split(sizes), factors, strict=False
                )
            ]
        modules = [QuantizedLinear(w, batch_invariant=stored.batch_invariant) for w in weights]
        self._bias = stored.bias
        config = json.dumps(stored.matrix.config)
        super().__init__(modules, stored.dtype, config, stored.bias is None, stored.batch_invariant)

    def multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if len(self.modules) == 1:
            return self.modules[0].multiply(x, bias)
        biases = [None] * len(self.modules) if bias is None else bias.split(self._widths)
        return torch.cat([m.multiply(x, biases[i]) for i, m in enumerate(self.modules)], -1)

    def rehearse(self, rows: int) -> None:
        x = torch.zeros(rows, self.modules[0].in_features, dtype=self._dtype, device=self.device)
        self.multiply(x, self._bias)


def _read_stack(matrix: Matrix, count: int) -> tuple[Weight, Tensor | None]:
    weight, factors = _read(matrix)
    q = weight.quantized
    if matrix.widths[-1] % (q.format.block[0] or 1):
        raise qgemm.Error(f"expected experts of whole blocks, but got {matrix.widths[-1]} rows")
    parts = {name: t.unflatten(0, (count, -1)) for name, t in q.parts.items() if t.ndim}
    format = replace(q.format, has_global_scale=False)
    stack = qgemm.QuantizedTensor(format, **parts, shape=(count, q.shape[0] // count, q.shape[1]))
    return replace(weight, quantized=stack), None if factors is None else factors.view(count, -1)


class ExpertsProduct(Product):
    def __init__(self, stored: Experts):
        gate_up, gate_up_scales = _read_stack(stored.gate_up, stored.count)
        down, down_scales = _read_stack(stored.down, stored.count)
        module = QuantizedExperts(
            gate_up, down, gate_up_scales=gate_up_scales, down_scales=down_scales, **stored.options
        )
        self._picks, self._columns = stored.picks, gate_up.quantized.shape[-1]
        self._most_tokens = stored.most_tokens
        plain = {key: value for key, value in stored.options.items() if not torch.is_tensor(value)}
        config = json.dumps(stored.gate_up.config)
        super().__init__([module], stored.dtype, config, stored.picks, plain)

    def multiply(self, x: Tensor, experts: Tensor, weights: Tensor) -> Tensor:
        return self.modules[0](x, experts, weights.float())

    def list_rehearsals(self) -> list[int]:
        # Many tokens are sorted by a program of their own.
        return [1, self._most_tokens]

    def rehearse(self, rows: int) -> None:
        x = torch.zeros(rows, self._columns, dtype=self._dtype, device=self.device)
        picks = torch.arange(self._picks, dtype=torch.int32, device=self.device).repeat(rows, 1)
        self.multiply(x, picks, torch.zeros_like(picks))


def build(stored: Linear | Experts, like: Product | None = None) -> Product:
    """Raises `qgemm.Error` if it cannot, or if the result cannot take the place of `like`."""
    usual = torch.get_default_dtype()
    # Modules choose their order for the default type.
    torch.set_default_dtype(stored.dtype)
    try:
        product: Product
        if isinstance(stored, Experts):
            product = ExpertsProduct(stored)
        else:
            product = LinearProduct(stored, like is not None and len(like.modules) > 1)
    finally:
        torch.set_default_dtype(usual)
    if like is not None and product.kind != like.kind:
        raise qgemm.Error(
            "expected weights that fit the kernels of the first ones, but they differ in whether "
            "they have zero points, an activation order or a global scale for each part"
        )
    return product


def keep_weights_exact(graph: Any) -> None:
    """Has a graph's linears multiply by the checkpoint's own values.

    A module rounds decoded integer weights, as their producer does, because that is faster with
    many rows. With few, decoding sets the pace, and rounding adds to it.
    """
    linear = torch.ops.qgemm.linear.default
    place = [each.name for each in linear._schema.arguments].index("round_weights")
    for node in graph.find_nodes(op="call_function", target=linear):
        # A graph leaves out the last arguments if they have their defaults.
        if place < len(node.args):
            node.update_arg(place, False)
