"""The functions of `qgemm` itself under `torch.compile(fullgraph=True)`."""

import pytest

import qgemm
from qgemm.epilogue import silu

torch = pytest.importorskip("torch")
DEVICE = "cuda" if qgemm.gpu_chip() and torch.cuda.is_available() else "cpu"


def draw(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(DEVICE)


def trace(function, **options):
    """Also returns the list of its graphs."""
    from torch._dynamo.testing import CompileCounterWithBackend

    torch._dynamo.reset()
    counter = CompileCounterWithBackend("aot_eager")
    return torch.compile(function, fullgraph=True, backend=counter, **options), counter.graphs


def assert_same(found, expected):
    if isinstance(expected, tuple):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, qgemm.QuantizedTensor):
        assert found.spec == expected.spec
        assert_same(qgemm.dequantize(found), qgemm.dequantize(expected))
    else:
        torch.testing.assert_close(found, expected)


def check(function, make_arguments, graphs):
    """Any number of rows takes at most so many graphs, and gives what eager calls do."""
    compiled, made = trace(function)
    for rows in (3, 5, 130):
        arguments = make_arguments(rows)
        assert_same(compiled(*arguments), function(*arguments))
    assert len(made) == graphs


@pytest.mark.parametrize("format", ["nvfp4", qgemm.Format("int4", (1, 32), has_zero_points=True)])
def test_linear_and_quantize(format):
    w, bias = qgemm.quantize(draw(32, 64), format), draw(32)

    def run(x):
        q = qgemm.quantize(x, format)
        y = qgemm.linear(x, w, bias, activations="fp8_row")
        return y, q, q.scales.float(), qgemm.dequantize(q, torch.float16)

    check(run, lambda rows: [draw(2, rows, 64)], graphs=2)


def test_fused_keeps_its_rows_dynamic():
    gate, up = (qgemm.quantize(draw(64, 64) + shift, "fp8_row") for shift in (0, 1))
    swiglu = qgemm.Fused(lambda t, u, r, a: silu(t) * u + r * a, "nvfp4")
    heads = qgemm.Fused(lambda y: (y.unflatten(-1, (4, 16)).amax(-1), y.argmax(-1)))

    def run(x, residual):
        hidden = swiglu(x, [gate, up], residual, 0.5, global_scale=0.25)
        return hidden, *heads(hidden, gate)

    check(run, lambda rows: [draw(2, rows, 64), draw(2, rows, 64) * 2], graphs=2)


def test_an_epilogue_that_needs_its_rows_is_compiled_for_each():
    last, w = qgemm.Fused(lambda y: y[-2:]), draw(16, 32)
    check(lambda x: last(x, w), lambda rows: [draw(rows, 32)], graphs=3)


@pytest.mark.parametrize("activation", [qgemm.SwiGLU(limit=2.0), lambda t, u: silu(t) + u])
def test_moe(activation):
    gate_up, down = (qgemm.quantize(draw(4, n, 32), "int8_1x32") for n in (64, 32))
    router, shared = qgemm.Router(2, renormalize=True), (draw(64, 32), draw(32, 32))

    def run(x, logits):
        return qgemm.moe(x, router, logits, gate_up, down, activation, shared=shared)

    check(run, lambda rows: [draw(rows, 32), draw(rows, 4)], graphs=2)


@pytest.mark.skipif(qgemm.gpu_chip() not in (None, "sm_90a"), reason="other chips have one program")
def test_moe_is_traced_again_for_more_picks_than_blocks_sort():
    gate_up, down = draw(4, 16, 8), draw(4, 8, 8)
    run = lambda x, logits: qgemm.moe(x, qgemm.Router(2), logits, gate_up, down)  # noqa: E731
    compiled, made = trace(run)
    for rows, graphs in [(3, 1), (5, 2), (2048, 2), (2049, 3)]:
        compiled(draw(rows, 8), draw(rows, 4))
        assert len(made) == graphs


def test_an_exported_moe_serves_any_number_of_tokens():
    """Its example has few enough picks for the blocks to sort, and the call has too many."""
    gate_up, down = draw(4, 16, 8), draw(4, 8, 8)

    class Layer(torch.nn.Module):
        def forward(self, x, logits):
            return qgemm.moe(x, qgemm.Router(2), logits, gate_up, down)

    shapes = [{0: torch.export.Dim("tokens")}] * 2
    example, many = ((draw(rows, 8), draw(rows, 4)) for rows in (3, 2049))
    exported = torch.export.export(Layer(), example, dynamic_shapes=shapes, strict=True)
    assert torch.equal(exported.module()(*many), Layer()(*many))


def test_a_gradient_is_refused():
    double, w = qgemm.Fused(lambda y: 2 * y), draw(16, 32)
    y = trace(lambda x: double(x, w) + x[:, :16])[0](draw(2, 32).requires_grad_())
    with pytest.raises(qgemm.Error, match=r"no gradient through qgemm\.Fused"):
        y.sum().backward()


def test_an_option_without_an_op_is_named():
    w = qgemm.quantize(draw(16, 32), "fp8_row")
    with pytest.raises(Exception, match="expected no backend under"):
        trace(lambda x: qgemm.linear(x, w, backend="sim"))[0](draw(2, 32))
