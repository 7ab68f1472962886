"""All that the plugin knows of vLLM, from 0.26 to 0.36.

vLLM's own quantization methods create each layer's parameters, and vLLM loads and shards them. Just
before those methods would rearrange the parameters for their kernels, ours take their place. vLLM's
registry of kernels comes too late for that: by then, it has rounded merged parts to one scale.
"""

import copy
import functools
import hashlib
import importlib.util
import inspect
import os
import re
from collections.abc import Callable
from typing import Any

import torch
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers import linear
from vllm.model_executor.layers.fused_moe.fused_moe_method_base import FusedMoEMethodBase
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead
from vllm.model_executor.model_loader import base_loader
from vllm.platforms import current_platform

import qgemm
import qgemm.torch
from qgemm import Error, epilogue
from qgemm.vllm import SKIP, SWITCH, log
from qgemm.vllm._products import build, keep_weights_exact
from qgemm.vllm._stored import Experts, Linear, Matrix, Tensor
from qgemm.vllm._takeover import take_over

Tensors = dict[str, Tensor]
Scheme = tuple[Tensors, dict[str, Any]]

# With more rows, launches cost little, and a long epilogue costs the product its best tiles.
_FUSED_ROWS = 16
# What compiled graphs depend on, for the keys of vLLM's caches.
_choices = hashlib.sha256()
_process_as_usual = base_loader.process_weights_after_loading


# Switching on.


def check_interfaces() -> None:
    """Raises `TypeError` or `AttributeError` unless what we replace looks like ours."""
    for theirs, ours in (
        (base_loader.process_weights_after_loading, _process_model),
        (linear.LinearMethodBase.apply, _LinearMethod.apply),
        (
            linear.LinearMethodBase.process_weights_after_loading,
            _Method.process_weights_after_loading,
        ),
        (FusedMoEMethodBase.apply, _ExpertsMethod.apply),
    ):
        found, wanted = (list(inspect.signature(f).parameters) for f in (theirs, ours))
        if found != wanted:
            raise TypeError(f"expected {theirs.__qualname__} to take {wanted}, but got {found}")
    found = list(inspect.signature(MoERunner._forward_impl).parameters)
    if found[1:3] != (wanted := ["hidden_states", "router_logits"]):
        raise TypeError(f"expected MoERunner._forward_impl to start with {wanted}, but got {found}")
    for owner, names in (
        (FusedMoEMethodBase, ("is_monolithic", "skip_forward_padding", "has_unpadded_output")),
        (envs, ("VLLM_BATCH_INVARIANT", "VLLM_MOE_SKIP_PADDING")),
    ):
        for name in names:
            getattr(owner, name)


def install() -> None:
    if SWITCH in envs.environment_variables:
        return
    # vLLM passes its variables on to its workers, and hashes their values.
    envs.environment_variables[SWITCH] = _choices.hexdigest
    envs.environment_variables[SKIP] = lambda: os.environ.get(SKIP)
    base_loader.process_weights_after_loading = _process_model
    if importlib.util.find_spec(name := "vllm.model_executor.model_loader.reload.direct"):
        # A direct reload needs the loaded parameters to stay. vLLM then reloads layer by layer.
        vars(importlib.import_module(name))["direct_reload_refusal"] = lambda config: "qgemm"


def _process_model(model: Any, model_config: Any, target_device: Any) -> None:
    try:
        objection = _find_objection(model, target_device)
    except AttributeError as problem:
        objection = f"this vLLM's interfaces differ: {problem}"
    if objection:
        log.warning("qgemm stays off, because %s", objection)
    elif taken := take_over(
        _Candidate(name, layer) for name, layer in model.named_modules() if _is_quantized(layer)
    ):
        _choices.update(repr(sorted(taken.items())).encode())
        _choices.update(qgemm.torch.FusionPass().uuid().encode())
        # A fused kernel depends on its number of rows.
        if not envs.VLLM_BATCH_INVARIANT:
            _prepare_fusions(model)
    _process_as_usual(model, model_config, target_device)


def _is_quantized(layer: Any) -> bool:
    is_product = isinstance(layer, linear.LinearBase | RoutedExperts | ParallelLMHead)
    return is_product and not type(layer.quant_method).__name__.startswith("Unquantized")


def _find_objection(model: Any, device: Any) -> str | None:
    config = get_current_vllm_config()
    offload = config.offload_config
    if not current_platform.is_cuda() or (device.type == "cuda" and not qgemm.gpu_chip()):
        return "there is no GPU that it can use"
    if config.lora_config is not None:
        return "LoRA needs vLLM's kernels"
    if offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size:
        return "weights are offloaded"
    if config.load_config.load_format in ("sharded_state", "runai_streamer_sharded"):
        return "the checkpoint is already arranged for vLLM's kernels"
    if getattr(envs, "VLLM_RELOAD_MODE", None) == "direct":
        return "VLLM_RELOAD_MODE is 'direct'"
    if any(type(module).__module__.startswith("vllm.models.") for module in model.modules()):
        return "this model has kernels of its own, which read the weights"
    return None


# Fusing.


class _Fusing:
    """Stands in for vLLM's last pass. By then its norms are plain ops, and nothing has effects."""

    def __init__(self, last: Any, get_context: Callable[[], Any]):
        self._fusion = qgemm.torch.FusionPass(few_rows=True)
        self._last, self._get_context = last, get_context

    def uuid(self) -> str:
        return f"{self._fusion.uuid()}{self._last.uuid()}"

    def __call__(self, graph: Any) -> None:
        if self._get_context().compile_range.end <= _FUSED_ROWS:
            keep_weights_exact(graph)
            self._fusion(graph)
            log.debug("qgemm fused:\n%s", self._fusion.reports.pop())
        self._last(graph)


def _prepare_fusions(model: Any) -> None:
    try:
        _add_pass()
        _split_rows(get_current_vllm_config().compilation_config)
        for runner in model.modules():
            if isinstance(runner, MoERunner):
                _expose_gate(runner)
    except (ImportError, AttributeError) as problem:
        log.warning("qgemm fuses less, because this vLLM's interfaces differ: %s", problem)


@functools.cache
def _add_pass() -> None:
    # Importing these takes seconds, which only a worker should spend.
    from vllm.compilation.passes.inductor_pass import get_pass_context
    from vllm.compilation.passes.pass_manager import PostGradPassManager

    usual = PostGradPassManager.configure

    def configure(manager: Any, config: Any) -> None:
        usual(manager, config)
        if hasattr(manager, "fix_functionalization"):
            manager.fix_functionalization = _Fusing(manager.fix_functionalization, get_pass_context)
        else:
            log.warning("qgemm fuses nothing, because this vLLM's passes differ")

    PostGradPassManager.configure = configure


def _split_rows(config: Any) -> None:
    """Has vLLM compile a graph of its own for few rows."""
    ends = config.compile_ranges_endpoints
    if ends and max(ends) > _FUSED_ROWS:
        config.compile_ranges_endpoints = sorted({*ends, _FUSED_ROWS})


def _expose_gate(runner: Any) -> None:
    """Moves a plain router's linear out of vLLM's op for experts, to where the pass sees it."""
    gate = runner.gate
    if (
        not isinstance(runner.routed_experts.quant_method, _ExpertsMethod)
        # Inside the op, it runs beside those.
        or runner.shared_experts is not None
        or runner.shared_expert_gate is not None
        or type(gate).__name__ not in ("ReplicatedLinear", "GateLinear")
        # These choose kernels by their rows, which a graph cannot.
        or gate.params_dtype != runner.moe_config.in_dtype
        or getattr(gate, "out_dtype", None)
    ):
        return
    enter, gateless = runner._forward_entry, copy.copy(runner)
    vars(gateless)["gate"] = None
    runner._forward_impl = gateless._forward_impl
    runner._forward_entry = lambda x, _, *rest: enter(x, gate(x)[0], *rest)


# Schemes. Each gives the tensors and the config of a matrix as its producer would store it.


def _keep_order(layer: Any, tensors: Tensors, is_reordered: bool) -> Tensors:
    """vLLM creates a `g_idx` also for checkpoints that have none."""
    if is_reordered and isinstance(layer, RoutedExperts):
        raise Error("each expert has its own activation order")
    if is_reordered and isinstance(layer, linear.RowParallelLinear) and layer.tp_size > 1:
        raise Error("its activation order scatters each group over the ranks")
    return {name: t for name, t in tensors.items() if is_reordered or "g_idx" not in name}


def _as_gptq(layer: Any, method: Any, tensors: Tensors, columns: int) -> Scheme:
    own = method.quant_config
    if not own.is_sym:
        raise Error("expected symmetric GPTQ weights")
    tensors = _keep_order(layer, tensors, own.desc_act)
    # vLLM never reads the stored zero points, and those of experts are not even integers.
    middles = {4: 0x88888888, 8: 0x80808080}[own.weight_bits] - 2**32
    tensors["qzeros"] = torch.full_like(tensors["qzeros"], middles, dtype=torch.int32)
    config = {"bits": own.weight_bits, "group_size": own.group_size, "desc_act": own.desc_act}
    return tensors, {"quant_method": "gptq", "format": "gptq_v2", **config}


def _as_awq(layer: Any, method: Any, tensors: Tensors, columns: int) -> Scheme:
    own = method.quant_config
    if not own.zero_point:
        raise Error("expected AWQ weights with zero points")
    return tensors, {"quant_method": "awq", "bits": own.weight_bits, "group_size": own.group_size}


def _as_fp8(layer: Any, method: Any, tensors: Tensors, columns: int) -> Scheme:
    scheme = "static" if "input_scale" in tensors else "dynamic"
    block = getattr(method.quant_config, "weight_block_size", None)
    return tensors, {"quant_method": "fp8", "activation_scheme": scheme, "weight_block_size": block}


def _as_mxfp4(layer: Any, method: Any, tensors: Tensors, columns: int) -> Scheme:
    blocks, scales = tensors.pop("weight").unflatten(1, (-1, 16)), tensors.pop("weight_scale")
    return {**tensors, "blocks": blocks, "scales": scales}, {"quant_method": "mxfp4"}


def _as_modelopt(layer: Any, method: Any, tensors: Tensors, columns: int) -> Scheme:
    if hasattr(method, "spec"):
        # One class has all algorithms.
        is_plain = type(method.fmt).__name__ in ("FormatScheme", "_DropInputScale")
        is_weight_only = method.spec.activation is None
    else:
        is_plain, is_weight_only = True, method.quant_config.quant_method == "W4A16_NVFP4"
    if is_weight_only:
        tensors.pop("input_scale", None)
    if is_plain and "weight_scale_2" in tensors:
        size = columns // tensors["weight_scale"].shape[1]
        return tensors, {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": size}
    is_fp8 = tensors["weight"].dtype == torch.float8_e4m3fn and tensors["weight_scale"].ndim == 1
    if not is_plain or not is_fp8 or is_weight_only:
        raise Error("expected ModelOpt's NVFP4, or its W8A8 in FP8 without blocks")
    scheme = "static" if "input_scale" in tensors else "dynamic"
    return tensors, {"quant_method": "fp8", "activation_scheme": scheme}


def _as_compressed_tensors(layer: Any, method: Any, tensors: Tensors, columns: int) -> Scheme:
    name = f"{layer.layer_name}.0.down_proj" if isinstance(layer, RoutedExperts) else layer.prefix
    group = {
        key: value.model_dump(mode="json") if hasattr(value, "model_dump") else value
        for key, value in layer.quant_config.get_scheme_dict(layer, name).items()
    }
    weights = group["weights"]
    if weights["strategy"] == "tensor":
        weights["strategy"] = "channel"
    tensors = _keep_order(layer, tensors, weights.get("actorder") in ("group", "dynamic"))
    if not group.get("input_activations"):
        tensors.pop("input_global_scale", None)
    if "weight_shape" in tensors:
        # The stored one is that of a single part, before sharding.
        shape = len(tensors["weight_packed"]), columns
        tensors["weight_shape"] = torch.tensor(shape, device="cpu")
    groups = {"all": {**group, "targets": ["Linear"]}}
    return tensors, {"quant_method": "compressed-tensors", "config_groups": groups}


# By exact class, because a subclass may compute something else.
_SCHEMES: dict[str, Callable[[Any, Any, Tensors, int], Scheme]] = {
    name: read
    for read, names in {
        _as_gptq: "AutoGPTQLinearMethod AutoGPTQMoEMethod",
        _as_awq: "AutoAWQLinearMethod AutoAWQMarlinLinearMethod AutoAWQMoEMethod",
        _as_fp8: "Fp8LinearMethod Fp8MoEMethod",
        _as_mxfp4: "GptOssMxfp4MoEMethod",
        _as_modelopt: """
            ModelOptLinearMethod ModelOptFp8LinearMethod ModelOptFp8PcPtLinearMethod
            ModelOptNvFp4LinearMethod ModelOptNvFp4W4A16LinearMethod
            ModelOptFp8MoEMethod ModelOptNvFp4FusedMoE""",
        _as_compressed_tensors: """
            CompressedTensorsWNA16 CompressedTensorsW8A8Fp8 CompressedTensorsW8A16Fp8
            CompressedTensorsW8A8Int8 CompressedTensorsW4A4Fp4 CompressedTensorsW4A4Mxfp4
            CompressedTensorsWNA16MoEMethod CompressedTensorsWNA16MarlinMoEMethod
            CompressedTensorsW8A8Fp8MoEMethod CompressedTensorsW4A4Nvfp4MoEMethod
            CompressedTensorsW4A4Mxfp4MoEMethod PackedMxfp4MoEMethod""",
    }.items()
    for name in names.split()
}
# By vLLM's name: options of `QuantizedExperts`.
_ACTIVATIONS: dict[str, dict[str, Any]] = {
    "silu": {"activation": qgemm.SwiGLU()},
    "swigluoai": {"activation": qgemm.SwiGLU(7, alpha=1.702, shift=1), "interleave": 1},
    "gelu": {"activation": lambda gate, up: epilogue.gelu(gate) * up},
    "gelu_tanh": {"activation": lambda gate, up: epilogue.gelu(gate, "tanh") * up},
    "relu2_no_mul": {"activation": lambda x: epilogue.relu(x) * epilogue.relu(x), "gated": False},
}


def _read_activation(layer: Any) -> dict[str, Any]:
    name, limit = layer.activation.value, layer.swiglu_limit
    is_changed = layer.swiglu_alpha or layer.swiglu_beta or (limit is not None and name != "silu")
    if name not in _ACTIVATIONS or is_changed:
        raise Error(f"qgemm has no counterpart of this {name}")
    return _ACTIVATIONS[name] if limit is None else {"activation": qgemm.SwiGLU(limit)}


# Layers.


def _check_not_skipped(name: str) -> None:
    try:
        if (pattern := os.environ.get(SKIP)) and re.search(pattern, name):
            raise Error(f"{SKIP} matches")
    except re.error as problem:
        raise Error(f"expected a regular expression in {SKIP}, but got: {problem}") from None


def _list_loaded(layer: Any) -> Tensors:
    """The parameters that the layer's quantization method created."""
    prefixes = ("w13_", "w2_") if isinstance(layer, RoutedExperts) else ""
    return {
        name: parameter
        for name, parameter in layer.named_parameters(recurse=False)
        if name.startswith(prefixes) and name != "bias" and not name.startswith("qgemm_")
    }


def _list_replaced(layer: Any) -> list[str]:
    """Those that ours replace. The others must stay: a reload brings them once for each merged
    part, also after vLLM counts the layer as complete."""
    return [name for name in _list_loaded(layer) if not name.endswith(("g_idx", "weight_shape"))]


def _join_experts(stack: Tensor, is_by_column: bool) -> Tensor:
    """A tensor of each expert, as that of one tall matrix."""
    if stack.ndim < 3:
        return stack.data.flatten()
    if is_by_column:
        return stack.data.transpose(0, 1).flatten(1)
    return (stack.data.mT if getattr(stack, "is_transposed", False) else stack.data).flatten(0, 1)


class _Candidate:
    """What `take_over` needs of a layer. `method` stays the one that vLLM chose."""

    def __init__(self, name: str, layer: Any):
        self.name, self.layer, self.method = name, layer, layer.quant_method

    def describe(self) -> Linear | Experts:
        _check_not_skipped(self.name)
        layer = self.layer
        is_compressed = type(self.method).__name__ == "CompressedTensorsLinearMethod"
        scheme = type(layer.scheme if is_compressed else self.method).__name__
        if scheme not in _SCHEMES:
            raise Error(f"qgemm has no counterpart of {scheme}")
        is_experts = isinstance(layer, RoutedExperts)
        describe = self._describe_experts if is_experts else self._describe_linear
        try:
            return describe(functools.partial(_SCHEMES[scheme], layer, self.method))
        except (AttributeError, KeyError) as problem:
            raise Error(f"this vLLM's {scheme} differs: {problem!r}") from None

    def _describe_linear(self, read: Callable[[Tensors, int], Scheme]) -> Linear:
        layer = self.layer
        if type(layer).forward.__module__ != linear.__name__:
            raise Error(f"a {type(layer).__name__} is no plain linear")
        if self.name.endswith("kv_b_proj") or getattr(layer, "is_bmm", False):
            raise Error("attention reads its weight")
        tensors = {name: t.data for name, t in _list_loaded(layer).items() if t.numel()}
        columns = getattr(layer, "input_size_per_partition", layer.input_size)
        matrix = Matrix(*read(tensors, columns), list(layer.output_partition_sizes))
        is_added_elsewhere = isinstance(layer, linear.RowParallelLinear) and layer.tp_rank > 0
        bias = None if layer.skip_bias_add or is_added_elsewhere else layer.bias
        return Linear(matrix, bias, layer.params_dtype, envs.VLLM_BATCH_INVARIANT)

    def _describe_experts(self, read: Callable[[Tensors, int], Scheme]) -> Experts:
        layer, config = self.layer, self.layer.moe_config
        if config.dp_size > 1 or config.pcp_size > 1 or config.is_sequence_parallel:
            raise Error("its kernel also exchanges tokens between ranks")
        if config.moe_parallel_config.enable_eplb:
            raise Error("load balancing moves its weights")
        if layer.apply_router_weight_on_input:
            raise Error("it applies the routing weights to its input")
        options = _read_activation(layer) | {
            "expert_map": layer.expert_map,
            "empty_slots": envs.VLLM_MOE_SKIP_PADDING,
            "batch_invariant": envs.VLLM_BATCH_INVARIANT,
        }
        count, loaded, matrices = layer.local_num_experts, _list_loaded(layer), []
        outer, inner = config.hidden_dim, config.intermediate_size_per_partition
        parts = 2 if options.get("gated", True) else 1
        for prefix, name, widths, columns in (
            ("w13_", "gate_up", [inner] * parts, outer),
            ("w2_", "down", [outer], inner),
        ):
            own = {n.removeprefix(prefix): t for n, t in loaded.items() if n.startswith(prefix)}
            options[f"{name}_bias"] = own.pop("bias", None)
            tensors = {role: _join_experts(t, "qweight" in own) for role, t in own.items()}
            matrices.append(Matrix(*read(tensors, columns), widths * count))
        sizes = count, config.experts_per_token, config.max_num_tokens
        return Experts(matrices[0], matrices[1], *sizes, config.in_dtype, options)

    def store(self, product: Any) -> None:
        for name in _list_replaced(self.layer):
            delattr(self.layer, name)
        product.share_with(self.layer)

    def adopt(self, product: Any) -> None:
        self.store(product)
        method: Any
        if isinstance(self.layer, RoutedExperts):
            # vLLM loads experts according to their method's attributes, and the name of its class.
            usual = type(self.method)
            method = object.__new__(type(usual.__name__, (_ExpertsMethod, usual), {}))
            vars(method).update(vars(self.method), moe_kernel=None, moe_quant_config=None)
        else:
            method = _LinearMethod()
            # With these, the layer before it would quantize for vLLM's kernel.
            for name in ("input_quant_key", "_input_quant_key"):
                vars(self.layer).pop(name, None)
        method.candidate, method.product = self, product
        self.layer.quant_method = method


class _Method:
    """What our two quantization methods share."""

    candidate: _Candidate
    product: Any

    def process_weights_after_loading(self, layer: Any) -> None:
        """After a reload, vLLM copies the new parameters into the old ones, which graphs read."""
        if _list_replaced(layer):
            try:
                self.candidate.store(build(self.candidate.describe(), like=self.product))
            except Error as problem:
                raise Error(f"cannot reload {self.candidate.name}: {problem}") from None


class _LinearMethod(_Method, linear.LinearMethodBase):
    def create_weights(self, *arguments: Any, **options: Any) -> None:
        self.candidate.method.create_weights(*arguments, **options)

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return self.product.multiply(x, bias)


class _ExpertsMethod(_Method):
    """vLLM routes, pads, adds shared experts, and sums over the ranks."""

    is_monolithic = skip_forward_padding = has_unpadded_output = False
    topk_indices_dtype = torch.int32

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        return None

    def maybe_make_prepare_finalize(self, routing_tables: Any = None) -> None:
        return None

    def apply(
        self,
        layer: Any,
        x: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        shared_experts: Any,
        shared_experts_input: Tensor | None,
    ) -> Tensor:
        return self.product.multiply(x, topk_ids, topk_weights)
