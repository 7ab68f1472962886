"""`torch.compile(model, backend="qgemm")`, and what it would do."""

import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor import list_mode_options
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes.post_grad import view_to_reshape

from qgemm.errors import Error
from qgemm.torch.compiler._report import Report
from qgemm.torch.compiler.fusion import FusionPass

_PASS = "post_grad_custom_post_pass"


def compile_graph(
    module: Any,
    inputs: Sequence[Any],
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """Inductor with the pass. `mode` and `options` are Inductor's, but for `defer_norms`."""
    # Otherwise Inductor drops roundings, some of them before the pass sees the graph.
    settings = {"emulate_precision_casts": True, **list_mode_options(mode or "default")}
    settings |= options or {}
    if settings.get(_PASS) or getattr(torch._inductor.config, _PASS):
        raise Error(
            f"expected no {_PASS} with this back end; call FusionPass from that one instead"
        )
    settings[_PASS] = FusionPass(defer_norms=settings.pop("defer_norms", False))
    return torch._TorchCompileInductorWrapper(None, settings, None)(module, inputs)


def fuse_without_inductor(fusion: FusionPass) -> Any:
    """A back end that runs the rest of the graph op by op."""

    def fuse(module: Any, _: Any) -> Any:
        view_to_reshape(module)
        fusion(module.graph)
        module.recompile()
        return make_boxed_func(module)

    return aot_autograd(
        fw_compiler=fuse, decompositions=select_decomp_table(), keep_inference_input_mutations=True
    )


def explain(function: Callable[..., Any], *arguments: Any, **options: Any) -> Report:
    """Calls a model or a function once, and prints what the back end fuses in it."""

    def call() -> Any:
        return function(*arguments, **options)

    # Dynamo limits how often it compiles one code object.
    fresh = types.FunctionType(call.__code__.replace(), call.__globals__, closure=call.__closure__)
    fusion = FusionPass()
    torch.compile(fresh, backend=fuse_without_inductor(fusion))()
    report = Report([each for report in fusion.reports for each in report.fusions])
    print(report)
    return report
