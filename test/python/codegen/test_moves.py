"""Epilogues that move a product's elements, or give results of other shapes."""

import numpy as np
import pytest

import qgemm
from support.moving_programs import Program, draw_results, hadamard_matrix

ONE_RANGE = "qgemm.dispatch = array<i64>"


def blocks_by_reshape(p):
    blocks, peaks = p.subtract_maximum(p.split(p.product(256), 128), 128)
    return [p.join(blocks), p.join(peaks)]


def rope_in_halves(p):
    return [p.rotate_halves(p.product(256), 128)]


def rope_interleaved(p):
    c = p.product(72)
    even, odd = (p.split(p.slice(c, first, 36, 2), 1) for first in (0, 1))
    return [p.binary("addf", c, p.join(p.concat(p.negate(odd), even)))]


def hadamard(p):
    c = p.product(128)
    for distance in (1, 2, 4, 8, 16, 32, 64):
        c = p.butterfly(c, distance)
    return list(p.subtract_maximum(c, 16))


def queries_keys_and_values(p):
    c = p.product(320)
    q, k, v = (p.slice(c, *place) for place in ((0, 192), (192, 64), (256, 64)))
    q, k = (p.join(p.subtract_maximum(p.split(each, 64), "all")[0]) for each in (q, k))
    return [p.rotate_halves(q, 64), p.rotate_halves(k, 64), v]


def heads_first(p):
    return [p.transpose(p.split(p.product(120), 40), (1, 0, 2))]


def gate_keeps_its_inputs(p):
    c = p.product(144)
    return [c, p.binary("mulf", p.slice(c, 0, 72), p.slice(c, 72, 72))]


def blocks_both_ways(p):
    c = p.product(200)
    return [*p.subtract_maximum(c, 32), *p.subtract_maximum(p.transpose(c, (1, 0)), 32)]


def padded_and_inserted(p):
    c = p.product(64)
    return [p.insert(p.negate(p.slice(c, 0, 16)), p.pad(p.slice(c, 32, 32), 32, 0), 16)]


def rope_on_a_part_of_each_head(p):
    heads = p.split(p.product(160), 80)
    return [p.concat(p.rotate_halves(p.slice(heads, 0, 16), 16), p.slice(heads, 16, 64))]


def parts_of_each_head(p):
    heads = p.split(p.product(192), 96)
    return [p.slice(heads, 0, 64), p.rotate_halves(p.slice(heads, 64, 32), 32)]


def heads_repeated_and_padded(p):
    heads = p.split(p.product(96), 48)
    return [p.concat(heads, p.negate(heads)), p.pad(heads, 0, 16)]


def any_permutation(p):
    c = p.product(128)
    return [p.binary("subf", p.index(c, "n // 64 * 64 + (5 * n + 3) % 64"), c)]


def small_matmuls(p):
    return [p.mix(p.mix(p.product(128), hadamard_matrix(64)), np.arange(16).reshape(4, 4) % 3)]


FUSED = [
    blocks_by_reshape,
    rope_in_halves,
    rope_interleaved,
    hadamard,
    queries_keys_and_values,
    heads_first,
    gate_keeps_its_inputs,
    blocks_both_ways,
    padded_and_inserted,
    rope_on_a_part_of_each_head,
    parts_of_each_head,
    heads_repeated_and_padded,
    any_permutation,
    small_matmuls,
]


def run(p, results, backend, attributes=ONE_RANGE, chip=None):
    """The function, what it gives, and what it should."""
    text, arguments, expected = p.finish(results, attributes)
    function = qgemm.compile(text, chip, backend)
    found = function(*arguments)
    return function, [found] if len(results) == 1 else found, expected


def check(*arguments):
    function, found, expected = run(*arguments)
    for have, want in zip(found, expected, strict=True):
        np.testing.assert_array_equal(have, want)
    return function


def list_launches(function):
    launches = function.plan["functions"][0]["launches"]
    return [launch for launch in launches if launch.get("path") != "portable"]


@pytest.mark.parametrize("write", FUSED)
def test_one_launch_moves_the_elements(backend, write):
    p = Program(141)
    assert len(list_launches(check(p, write(p), backend))) == 1


@pytest.mark.parametrize("atom", ["mma_sync", "wgmma_swapped", "fma"])
@pytest.mark.parametrize(
    "write", [hadamard, queries_keys_and_values, blocks_both_ways, any_permutation]
)
def test_columns_move_between_lanes_and_warps(write, atom):
    p = Program(13, is_dynamic=False)
    check(p, write(p), "sim", f"qgemm.schedule = #qgemm.schedule<atom = {atom}>", "sm_90a")


@pytest.mark.parametrize("seed", range(8))
def test_random_moves(backend, seed):
    p = Program([1, 9, 70, 130][seed % 4], is_dynamic=seed % 3 == 0)
    check(p, draw_results(p, seed), backend)


@pytest.mark.parametrize(("m", "head"), [(1, 64), (9, 16), (141, 128)])
def test_keys_and_values_go_to_their_caches_beside_the_queries(backend, m, head):
    p = Program(m, is_dynamic=m > 9)
    c, slots = p.product(7 * head), p.argument((p.rows, 2, 1), "i32")
    slots.array.flat = p.random.permutation(300)[: 2 * m]
    q, k, v = (p.slice(c, first * head, count * head) for first, count in ((0, 3), (3, 2), (5, 2)))
    q, k = (p.rotate_halves(each, head) for each in (q, k))
    caches = [p.scatter(p.split(each, head), p.argument((300, head)), slots) for each in (k, v)]
    assert len(list_launches(check(p, [q, *caches], backend))) == 1


@pytest.mark.parametrize(
    ("head", "m", "chip", "schedule", "launches"),
    [
        (256, 3, "sm_90a", "", 1),
        (256, 3, "sm_80", "", 1),
        (256, 70, "sm_90a", "atom = wgmma, parts = 2", 1),
        (256, 70, "sm_90a", "atom = wgmma, columns = 128", 3),
        (96, 141, "sm_90a", "", 1),
        (96, 3, "sm_80", "", 3),
    ],
)
def test_heads_fuse_where_a_tile_can_hold_them(head, m, chip, schedule, launches):
    p = Program(m, is_dynamic=False)
    c = p.product(4 * head)
    q, peaks = p.subtract_maximum(p.split(p.slice(c, 0, 3 * head), head), "all")
    results = [p.rotate_halves(p.join(q), head), peaks, p.slice(c, 3 * head, head)]
    attributes = schedule and f"qgemm.schedule = #qgemm.schedule<{schedule}>"
    assert min(len(list_launches(check(p, results, "sim", attributes, chip))), 3) == launches


@pytest.mark.parametrize("atom", ["wgmma", "mma_sync", "fma"])
def test_narrow_results_are_transposed_for_any_rows(device_backend, atom):
    attributes = f"qgemm.schedule = #qgemm.schedule<atom = {atom}>"
    for m in (141, 144):
        p = Program(m)
        c = p.transpose(p.product(136), (1, 0))
        narrow = [
            p.emit(f"arith.fptosi {c.typed} to $", c.shape, c.array, element)
            for element in ("i8", "i16")
        ]
        check(p, narrow, device_backend, attributes, "sm_90a")


def test_a_move_between_tiles_says_what_would_fuse():
    p = Program(70)
    function = check(p, [p.index(p.product(512), "(n + 3) % 512")], "sim", ONE_RANGE, "sm_90a")
    assert len(list_launches(function)) == 2
    assert "aligned blocks of up to 256 columns" in function.remarks[0]


def test_parts_of_any_width_are_joined(backend):
    p = Program(5)
    a, b = p.argument((None, 7)), p.argument((None, 12))
    check(p, [p.concat(a, p.pad(b, 2, 3), a), p.insert(p.slice(a, 1, 4), b, 1, 3)], backend)


def count_workspace(function):
    """The most columns of any workspace."""
    buffers = function.plan["functions"][0]["buffers"]
    return max(each["shape"][-1] for each in buffers if each["role"] == "workspace")


def test_a_row_sum_does_not_store_the_product(backend):
    p = Program(70)
    c = p.product(600)
    function = check(p, [p.negate(c), p.reduce(p.binary("mulf", c, c), "all", "add")], backend)
    assert (len(list_launches(function)), count_workspace(function)) == (2, 5)


@pytest.mark.parametrize("axes", [(0,), (1, 2), (0, 2), (0, 1, 2)])
def test_a_reduction_of_heads_does_not_store_the_product(backend, axes):
    p = Program(140, is_dynamic=False)
    heads = p.split(p.product(192), 48)
    sums = heads.array.sum(axes, keepdims=True)
    block = ", ".join("all" if axis in axes else "1" for axis in range(3))
    op = f"qgemm.block_reduce add {heads.name} [{block}] : {heads.type} -> $"
    buffers = check(p, [p.emit(op, sums.shape, sums)], backend).plan["functions"][0]["buffers"]
    assert max(np.prod(each["shape"]) for each in buffers if each["role"] == "workspace") <= 384


def add_bias(p, n, special):
    """A product plus a bias, which has the `special` values."""
    bias = p.argument((None, n))
    for place, value in special:
        bias.array[place] = value
    return p.binary("addf", p.product(n), bias)


MASKED = [(np.s_[0, :256], -np.inf), (np.s_[1], -np.inf), (np.s_[2, 300], np.nan)]


@np.errstate(invalid="ignore")
def test_exponentials_are_summed_tile_by_tile(backend):
    p = Program(70)
    shifted, peaks = p.subtract_maximum(add_bias(p, 600, [*MASKED, (np.s_[3, 5], np.inf)]), "all")
    terms = p.emit(f"math.exp {shifted.typed}", shifted.shape, np.exp(np.float64(shifted.array)))
    function, found, expected = run(p, [peaks, p.reduce(terms, "all", "add")], backend)
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-6)
    assert (len(list_launches(function)), count_workspace(function)) == (2, 5)


@pytest.mark.parametrize("axis", [0, 1])
@np.errstate(invalid="ignore")
def test_softmax(backend, axis):
    p = Program(9)
    a = add_bias(p, 400, MASKED)
    terms = np.exp(np.float64(a.array) - a.array.max(axis, keepdims=True))
    op = f"linalg.softmax dimension({axis}) ins({a.typed}) outs({a.typed}) -> $"
    result = p.emit(op, a.shape, terms / terms.sum(axis, keepdims=True))
    _, (found,), (expected,) = run(p, [result], backend)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize(
    ("predicate", "keep"),
    [
        ("ogt", "maximumf %term, %best"),
        ("olt", "minimumf %best, %term"),
        ("ogt", "select %better, %term, %best"),
    ],
)
@np.errstate(invalid="ignore")
def test_the_best_term_comes_with_its_first_index(backend, predicate, keep):
    p = Program(70)
    a = add_bias(p, 600, [*MASKED, (np.s_[2, 500], 999), (np.s_[3, 0], np.nan), (np.s_[4], 1e9)])
    start = 9.0 if predicate == "olt" else -9.0
    best, position = np.full(70, start, np.float32), np.full(70, -1, np.int32)
    for number, term in enumerate(a.array.T):
        better = term < best if predicate == "olt" else term > best
        position[better] = number
        best = np.where(better | (np.isnan(term) & ("select" not in keep)), term, best)
    values, indices = p.splat((None,), start), p.splat((None,), -1, "i32")
    p.lines.append(f"""%found:2 = linalg.generic {{iterator_types = ["parallel", "reduction"],
        indexing_maps = [affine_map<(m, n) -> (m, n)>, affine_map<(m, n) -> (m)>,
                         affine_map<(m, n) -> (m)>]}}
        ins({a.typed}) outs({values.name}, {indices.name} : {values.type}, {indices.type}) {{
      ^bb0(%term: f32, %best: f32, %position: i32):
        %n = linalg.index 1 : index
        %number = arith.index_cast %n : index to i32
        %better = arith.cmpf {predicate}, %term, %best : f32
        %kept = arith.{keep} : f32
        %moved = arith.select %better, %number, %position : i32
        linalg.yield %kept, %moved : f32, i32
      }} -> ({values.type}, {indices.type})""")
    results = [
        p.emit("tensor.cast %found#0 : $ to $", (None,), best),
        p.emit("tensor.cast %found#1 : $ to $", (None,), position, "i32"),
    ]
    function = check(p, results, backend)
    assert (len(list_launches(function)), count_workspace(function)) == (2, 5)
