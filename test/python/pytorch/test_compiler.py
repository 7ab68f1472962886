"""What the back end of `torch.compile` makes of small graphs. Eager calls are the reference."""

import tomllib
import warnings
from pathlib import Path

import pytest

import qgemm

torch = pytest.importorskip("torch")
F = torch.nn.functional
DEVICE = "cuda" if qgemm.gpu_chip() and torch.cuda.is_available() else "cpu"
K = 256


@pytest.fixture(autouse=True)
def fresh():
    import qgemm.torch  # noqa: F401

    torch._dynamo.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def draw(*shape):
    return torch.randn(shape).to(DEVICE, torch.bfloat16)


def make_linears(*widths, format="int4_1x128_bf16", **options):
    linears = torch.nn.ModuleList(torch.nn.Linear(K, n, bias=n == 128) for n in widths)
    return qgemm.torch.quantize_model(
        linears.to(DEVICE, torch.bfloat16), format, skip=(), progress=False, **options
    )


def fuse(function, defer_norms=False, few_rows=False, **options):
    """Also returns a function that lists the fusions of each graph."""
    from qgemm.torch.compiler.backend import fuse_without_inductor

    fusion = qgemm.torch.FusionPass(defer_norms=defer_norms, few_rows=few_rows)
    backend = fuse_without_inductor(fusion)
    compiled = torch.compile(function, backend=backend, fullgraph=True, **options)
    return compiled, lambda: [report.fusions for report in fusion.reports]


def check(function, *arguments, exact=False):
    """Arguments that it changes are compared too. Returns the fusions."""
    compiled, list_fusions = fuse(function)
    copies = [each.clone() for each in arguments]
    found, expected = (compiled(*arguments), arguments), (function(*copies), copies)
    tolerances = (
        {"rtol": 0, "atol": 0} if exact and DEVICE == "cpu" else {"rtol": 0.02, "atol": 0.02}
    )
    torch.testing.assert_close(found, expected, **tolerances)
    (fusions,) = list_fusions()
    return fusions


def test_a_widened_operand_is_read_as_it_is_stored():
    (linear,) = make_linears(64)

    def run(x, a):
        return (linear(x).float() + a.flip(0).float()).bfloat16()

    (fusion,) = check(run, draw(5, K), draw(5, 64), exact=True)
    assert "add" in fusion.after
    assert "xf32>" not in fusion.program.partition("->")[0]


def test_every_rounding_is_kept():
    (linear,) = make_linears(64)

    def run(x, a):
        y = (linear(x) * 1.7 + a) / 3 - 0.001
        return torch.where(y > 0.3, y * y, a.float() - y).to(torch.float16).clamp(max=1.1)

    (fusion,) = check(run, draw(2, 5, K), draw(5, 1), exact=True)
    assert (fusion.launches, fusion.notes) == (1, ())
    assert "where" in fusion.after


@pytest.mark.parametrize(
    "epilogue",
    [
        lambda y, a: F.gelu(y) + F.gelu(y, approximate="tanh") * a.sigmoid(),
        lambda y, a: F.silu(y[..., :64]) * y[..., 64:].relu() ** 2,
        lambda y, a: y[..., ::2] - y[..., 1::2],
        lambda y, a: torch.maximum(*y.chunk(2, -1)),
        lambda y, a: y.unflatten(-1, (2, 64)).select(2, -1) * 2,
        lambda y, a: y.unflatten(-1, (8, 16)).transpose(1, 2).abs().amax(-1) + 1,
        lambda y, a: F.layer_norm(y.unflatten(-1, (2, 64)), [64]),
        lambda y, a: y.transpose(0, 1) * a.transpose(0, 1)[:, :1],
        lambda y, a: y.flatten(0, 1) + torch.arange(128, device=DEVICE),
        lambda y, a: y * torch.arange(3, device=DEVICE)[:, None],
    ],
    ids=[
        "gelu",
        "halves",
        "strided",
        "chunks",
        "select",
        "heads",
        "norm",
        "transposed",
        "columns",
        "rows",
    ],
)
def test_an_epilogue_joins_the_launch(epilogue):
    (linear,) = make_linears(128)
    (fusion,) = check(lambda x, a: epilogue(linear(x), a), draw(2, 3, K), draw(2, 3, 128))
    assert (fusion.launches, fusion.notes) == (1, ())
    assert fusion.after


@pytest.mark.parametrize(
    ("epilogue", "note"),
    [
        (lambda y: y - y.mean(0), "not mean, because it works across rows"),
        (lambda y: y + y.transpose(0, 1), "not add, because it combines values of different rows"),
        (lambda y: y * y.cumsum(-1), "no translation"),
        (lambda y: y.double() + 1, "it has elements of float64"),
        (lambda y: (y.transpose(0, 2) * 2).as_strided((4,), (3,)), "its strides matter"),
        (lambda y: y / y.abs().amax(-1, keepdim=True), "not amax, because it is needed again"),
    ],
    ids=["rows", "transposed", "unknown", "type", "strides", "wide"],
)
def test_what_stays_outside_has_a_reason(epilogue, note):
    (linear,) = make_linears(2304)
    (fusion,) = check(lambda x: epilogue(linear(x)), draw(3, 3, K))
    assert fusion.launches == 1
    assert note in str(fusion)


@pytest.mark.parametrize("format", ["int4_1x128_bf16", "nvfp4", "fp8_tensor", "fp8_128x128"])
@pytest.mark.parametrize("rows", [1, 20])
def test_products_of_one_input_are_one_launch(format, rows):
    q, k, v = make_linears(256, 128, 128, format=format)
    (fusion,) = check(lambda x: (v(x), q(x) * 2, k(x)), draw(rows, K))
    assert (len(fusion.shapes), fusion.launches) == (3, 1)


def test_joined_weights_have_no_second_copy():
    linears = make_linears(256, 128)
    parts = [linear.weight_data for linear in linears]
    assert parts[0].untyped_storage().nbytes() == sum(part.nbytes for part in parts)
    assert parts[1].data_ptr() == parts[0].data_ptr() + parts[0].nbytes
    saved = linears.state_dict()["1.weight_data"]
    assert saved.untyped_storage().nbytes() == saved.nbytes


def test_weights_that_lie_apart_still_give_the_right_result():
    q, k = linears = make_linears(640, 128)
    x, (compiled, _) = draw(2, K), fuse(lambda x: (q(x), k(x)))
    compiled(x)
    k.weight_data = k.weight_data.flip(0)
    with pytest.warns(qgemm.torch.SlowPathWarning, match="join_weights"):
        torch.testing.assert_close(compiled(x), (q(x), k(x)))
    (fusion,) = check(lambda x: (k(x), q(x)), x)
    assert fusion.launches == 2
    assert "join_weights" in str(fusion)

    qgemm.torch.join_weights(linears)
    with warnings.catch_warnings(action="error", category=qgemm.torch.SlowPathWarning):
        torch.testing.assert_close(compiled(x), (q(x), k(x)))


def test_a_product_may_need_its_sibling():
    q, k = make_linears(128, 128)

    def run(x):
        return qgemm.linear(x, k.weight, q(x).cumsum(0)[-1])

    assert [len(fusion.shapes) for fusion in check(run, draw(3, K))] == [1, 1]


def test_argmax_treats_nan_and_infinity_as_pytorch_does():
    (linear,) = make_linears(512)
    shift = torch.zeros(4, 512, dtype=torch.bfloat16, device=DEVICE)
    shift[0, [7, 300]] = shift[1, 9] = torch.inf
    shift[1, [200, 400]], shift[2], shift[3, 511] = torch.nan, -torch.inf, 100
    compiled, list_fusions = fuse(lambda x: (linear(x) + shift).argmax(-1))
    assert compiled(draw(4, K)).tolist() == [7, 200, 0, 511]
    assert list_fusions()[0][0].after == ("add", "argmax")


def write_cache(linear):
    def run(x, cache, places):
        cache[:, :, places] = linear(x)[:, None] * 2
        return cache.sum(2)

    return run


def test_a_cache_is_written_in_place():
    run, places = write_cache(*make_linears(128)), torch.tensor([4, -1, 0], device=DEVICE)
    (fusion,) = check(run, draw(2, 3, K), draw(2, 1, 8, 128), places, exact=True)
    assert (fusion.launches, fusion.after) == (1, ("mul", "index_put"))


def test_a_place_outside_a_cache_is_reported():
    compiled, cache = fuse(write_cache(*make_linears(128)))[0], draw(2, 1, 8, 128)
    with pytest.raises(qgemm.Error, match=r"index|indices"):
        compiled(draw(2, 1, K), cache, torch.tensor([8], device=DEVICE)).cpu()
        qgemm.check_indices()


def test_a_cache_whose_old_rows_are_read_is_left_alone():
    run = write_cache(*make_linears(128))

    def read_before(x, cache, places):
        return cache * 2, run(x, cache, places)

    (fusion,) = check(
        read_before, draw(2, 1, K), draw(2, 1, 8, 128), torch.tensor([3], device=DEVICE)
    )
    assert "not index_put, because it is not the only use" in str(fusion)


def test_batch_and_sequence_may_be_dynamic():
    (linear,) = make_linears(128)

    def run(x, table):
        x = F.rms_norm(x, [K])
        return linear(x).unflatten(-1, (2, 64)).transpose(1, 2) * table

    compiled, list_fusions = fuse(run)
    for batch, length in ((2, 3), (3, 7), (5, 30)):
        x, table = draw(batch, length, K), draw(length, 64)
        for tensor, dim in ((x, 0), (x, 1), (table, 0)):
            torch._dynamo.mark_dynamic(tensor, dim)
        torch.testing.assert_close(compiled(x, table), run(x, table), rtol=0.02, atol=0.02)
    ((fusion,),) = list_fusions()
    assert "rsqrt" in fusion.before
    assert fusion.after == ("mul",)


def normalize(h, gamma):
    wide = h.float()
    return gamma * (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(h.dtype)


@pytest.mark.parametrize("rows", [1, 16, 40])
def test_a_deferred_factor_multiplies_the_sums_before_their_bias(rows):
    first, q, k = *make_linears(K), *make_linears(128, 64)
    twice = [k.weight_data, k.weight_scales] * 2, [k.weight.spec.json] * 2
    swiglu = qgemm.epilogue.trace(qgemm.SwiGLU(), 2)

    def run(x, gamma):
        normed = normalize(first(x) + x, gamma)
        return q(normed), torch.ops.qgemm.fused_linear(normed, *twice, swiglu, [])

    x, gamma = draw(rows, 1, K) * 8, draw(K)
    h = first(x) + x
    factor = (h.double().square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    y, z = ((h * gamma).double() @ decode(each).T * factor for each in (q, k))
    compiled, list_fusions = fuse(run, defer_norms=True)
    found = compiled(x, gamma)
    for own, exact, eager in zip(found, (y + q.bias, F.silu(z) * z), run(x, gamma), strict=True):
        torch.testing.assert_close(own.double(), exact, rtol=2**-8, atol=1e-4)
        assert not torch.equal(own, eager)
    (fusions,) = list_fusions()
    assert ("mean" in fusions[0].after, fusions[1].before) == (True, ("mean", "add", "rsqrt"))
    assert [fusion.launches for fusion in fusions] == [1, 1]


def decode(linear):
    return torch.as_tensor(qgemm.dequantize(linear.weight), device=DEVICE).double()


@pytest.mark.parametrize("obstacle", ["permission", "reader", "quantizer", "shift"])
def test_a_factor_stays_where_it_is(obstacle):
    options = {"activations": "fp8_row"} if obstacle == "quantizer" else {}
    first, second = make_linears(K, 64, format="fp8_row", **options)

    def run(x, gamma):
        normed = normalize(first(x), gamma)
        return second(
            normed + 1 if obstacle == "shift" else normed
        ), obstacle == "reader" and normed

    arguments = draw(3, K), draw(K)
    expected = fuse(run)[0](*arguments)
    if obstacle == "permission":
        found, expected = expected, run(*arguments)
    else:
        torch._dynamo.reset()
        found = fuse(run, defer_norms=True)[0](*arguments)
    assert (found[0] != expected[0]).float().mean() < 0.05


def test_only_a_region_after_another_reads_its_weights_early():
    """The kernel before the first may be the one that updates them."""
    a, b, c = make_linears(K, K, K)
    fusions = check(lambda x, other: (b(a(x)), c(other)), draw(1, K), draw(1, K))
    assert ["qgemm.settled" in fusion.program for fusion in fusions] == [False, True, False]


def test_explain_prints_equal_regions_once(capsys):
    a, b = make_linears(K, K)
    report = qgemm.torch.explain(lambda x, shift: b(a(x) + shift) + shift, draw(1, K), shift=1)
    assert len(report.fusions) == 2
    assert capsys.readouterr().out == "2 x 256x256: 1 launch\n    after: add\n"


def test_inductor_runs_and_caches_the_graph(tmp_path, monkeypatch):
    """It has no kernel to generate here, which would take long."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    first, second = make_linears(K, 128)
    passes, call = [], qgemm.torch.FusionPass.__call__
    monkeypatch.setattr(qgemm.torch.FusionPass, "__call__", lambda *a: passes.append(call(*a)))

    def run(x, cache, places):
        cache[:, places] = second(F.rms_norm(x := x + first(x), [K]))
        return x

    for _ in range(2):
        torch._dynamo.reset()
        compiled = torch.compile(run, backend="qgemm", fullgraph=True)
        for place in (1, 2):
            arguments = draw(2, 1, K), draw(2, 4, 128), torch.tensor([place], device=DEVICE)
            copies = [each.clone() for each in arguments]
            found, expected = (compiled(*arguments), arguments), (run(*copies), copies)
            torch.testing.assert_close(found, expected, rtol=0.02, atol=0.02)
            second.weight_scales.neg_()
        assert len(passes) == 1
    torch._dynamo.reset()
    torch.compile(run, backend="qgemm", options={"defer_norms": True})(*arguments)
    assert len(passes) == 2


def test_the_entry_point_names_the_back_end():
    from importlib.metadata import EntryPoint

    if not (path := Path(__file__).parents[3] / "pyproject.toml").exists():
        pytest.skip("a release has no sources")
    groups = tomllib.loads(path.read_text())["project"]["entry-points"]
    backend = EntryPoint("qgemm", groups["torch_dynamo_backends"]["qgemm"], "").load()
    assert backend is qgemm.torch.compiler.backend.compile_graph


def list_ops(function, *arguments):
    """The names of the ops that the pass leaves in the graph, once its results are checked."""
    from qgemm.torch.compiler.backend import fuse_without_inductor

    graphs, fusion = [], qgemm.torch.FusionPass()
    backend = fuse_without_inductor(lambda graph: (fusion(graph), graphs.append(graph)))
    copies = [each.clone() for each in arguments]
    found = torch.compile(function, backend=backend, fullgraph=True)(*arguments), arguments
    torch.testing.assert_close(found, (function(*copies), copies), rtol=0.02, atol=0.02)
    return [str(node.target).removeprefix("aten.").split(".")[0] for node in graphs[0].nodes]


@pytest.mark.parametrize(("axis", "copies"), [(2, 0), (1, 1)], ids=["in a row", "in turn"])
def test_attention_needs_no_copies_of_heads_or_masks(axis, copies):
    (linear,) = make_linears(K)

    def run(x, k, length):
        k = k.unsqueeze(axis).expand(1, 2, 2, 16, 64).reshape(1, 4, 16, 64)
        q, mask = linear(x).view(1, 4, 1, 64), torch.arange(16, device=DEVICE)[None] < length
        for _ in range(2):
            q = F.scaled_dot_product_attention(q, k, k, mask)
        return q

    ops = list_ops(run, draw(1, K), draw(1, 2, 16, 64), torch.tensor(5, device=DEVICE))
    assert ops.count("where") == 1
    assert ops.count("clone") == copies or "_scaled_dot_product_efficient_attention" in ops


def test_counters_advance_together():
    (linear,) = make_linears(64)

    def run(x, *counters):
        y = linear(x) * counters[0]
        for counter, step in zip(counters, (1, 1, 2), strict=True):
            counter += step
        return y

    ops = list_ops(run, draw(1, K), *(torch.tensor(n, device=DEVICE) for n in (3, 4, 5)))
    assert (ops.count("_foreach_add"), ops.count("add")) == (1, 1)


@pytest.mark.parametrize(("rows", "is_taken"), [(2, True), (17, False)])
def test_a_plain_head_with_few_rows_joins_its_norm(rows, is_taken):
    (linear,), head = make_linears(K), draw(64, K) / 16
    ops = list_ops(lambda x: F.linear(F.rms_norm(linear(x).flip(0), [K]), head), draw(rows, K))
    assert ("mm" not in ops) == ("rsqrt" not in ops) == is_taken


def test_a_graph_for_few_rows_has_its_plain_linears_taken():
    def run(x, first, bias, second):
        x = x + F.linear(x, first, bias)
        scaled = torch.addmm(bias, x, first.T, alpha=2)
        return x, scaled, F.linear(F.rms_norm(x, [K]), second)

    weights = draw(K, K) / 16, draw(K), draw(32, K) / 16
    for few_rows, shapes in [(False, []), (True, [(f"{K}x{K}",), (f"32x{K}",)])]:
        torch._dynamo.reset()
        compiled, list_fusions = fuse(run, few_rows=few_rows)
        for x in (draw(5, K), draw(3, K)):
            torch._dynamo.mark_dynamic(x, 0)
            torch.testing.assert_close(
                compiled(x, *weights), run(x, *weights), rtol=0.02, atol=0.06
            )
        (fusions,) = list_fusions()
        assert [fusion.shapes for fusion in fusions if fusion.launches] == shapes
    assert {"add", "rsqrt"} <= {*fusions[0].after}
    assert "qgemm.dispatch = array<i64: 1, 8, 16>" in fusions[0].program


def test_a_residual_is_rounded_where_it_is_summed():
    (linear,) = make_linears(64)

    def run(x, residual):
        total = x.float() + residual.float()
        return total.bfloat16(), linear(F.rms_norm(total, [K]).bfloat16())

    assert "convert_element_type" not in list_ops(run, draw(3, K), draw(3, K))


@pytest.mark.parametrize(("places", "type"), [([3], torch.bfloat16), ([3, -1, 0], torch.float32)])
def test_rows_of_a_table_are_read_in_the_epilogue(places, type):
    (linear,) = make_linears(K)

    def run(x, table, places):
        cos, sin = table.bfloat16()[places].unsqueeze(-2).chunk(2, -1)
        a, b = linear(x).view(-1, 4, 64).chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    table = torch.randn(8, 64).to(DEVICE, type)
    ops = list_ops(run, draw(len(places), K), table, torch.tensor(places, device=DEVICE))
    assert not {"convert_element_type", "index", "mul", "cat"} & set(ops)


def test_rope_fuses_beside_a_strided_view_of_the_product():
    (linear,) = make_linears(K)

    def run(x, cos):
        q, v = linear(x).split([192, 64], -1)
        a, b = q.unflatten(-1, (3, 64)).chunk(2, -1)
        return torch.cat([a * cos - b, b * cos + a], -1), v

    (fusion,) = check(run, draw(3, K), draw(3, 1, 32), exact=True)
    assert (fusion.launches, fusion.after[-1], fusion.notes) == (1, "cat", ())


@pytest.mark.parametrize(("shape", "width"), [((K,), 64), ((0, K), 64), ((3, K), 1)])
def test_degenerate_shapes(shape, width):
    (linear,) = make_linears(width)
    check(lambda x: linear(F.rms_norm(x, [K])).sigmoid(), draw(*shape))


def test_a_gradient_still_reaches_the_input():
    (linear,), x = make_linears(64), draw(3, K).requires_grad_()

    def run(x):
        return linear(x * 2).tanh()

    with torch.enable_grad():
        found, expected = (torch.autograd.grad(f(x).sum(), x) for f in (fuse(run)[0], run))
    torch.testing.assert_close(found, expected, rtol=0.02, atol=0.02)
