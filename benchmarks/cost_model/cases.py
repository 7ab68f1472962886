"""The products and shapes whose schedules are timed, and which of their schedules."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import qgemm
from cost_model.timings import FITTED_SEED, HELD_OUT_SEED, read_fields
from harness import builds
from harness.compiling import Compiled
from harness.contenders import Kernel
from linear import MODEL_SHAPES, TABLES
from workloads import fused, linear, moe
from workloads.drawn_shapes import draw_shape, draw_size

FUSED, EXPERTS, ROUNDED, PLAIN = "fused", "experts of ", " rounded", " plain"
# Whose activations are quantized first, and to which format.
TIMES_FP8, TIMES_ROWS = " x fp8", " x fp8 rows"
ACTIVATIONS = {TIMES_FP8: "fp8_1x128", TIMES_ROWS: "fp8_row"}
# In the proportions in which they are drawn. Weights are repacked unless their name says "plain".
PRODUCTS = [
    *[linear.FP8_PRODUCT, FUSED, "nvfp4", "int4_1x128_bf16" + ROUNDED, "mxfp4"],
    *[linear.BF16_PRODUCT, "int4_1x32_bf16" + ROUNDED, "int4_1x128_bf16", EXPERTS + "fp8_128x128"],
    *[linear.FP8_PRODUCT, FUSED, "nvfp4", "int4_1x32_bf16", "int4_1x128_bf16" + PLAIN],
    *[linear.FP8_PRODUCT, FUSED, "mxfp4", EXPERTS + "nvfp4", "int8_1x128_bf16"],
    *[linear.FP8_PRODUCT, FUSED, "int4_1x128_bf16" + ROUNDED, linear.INT8_PRODUCT],
    *["int4_1x128_bf16" + TIMES_FP8, "int4_1x32_bf16" + ROUNDED, "nvfp4" + PLAIN],
]
# The least and most rows, in turn. Schedules differ most with few and with middling numbers.
ROWS = (1, 20), (17, 1024), (12, 8192)
HELD_OUT_EVERY = 5
MOST_ROWS_WITHOUT_COPY = 1024
# A dynamic M also runs the kernels of so many times the rows, so the model must price them too.
NEIGHBOURS = 1, 0.6, 1.6
# All experts together are several times the size of the cache.
LEAST_EXPERT_WEIGHTS, MOST_EXPERT_ROWS = 4 * 10**8, 16384
# Far down an atom's list, no schedule is plausible.
DEEPEST_RANK, RANK_WEIGHT = 250, 1.0
# The fields whose values should all be seen, alone and together.
VARIED = [
    *((name,) for name in ("depth", "warps", "parts", "teams", "cluster", "stages", "strips")),
    *((name,) for name in ("rows", "columns", "split", "stream", "stores", "horizon", "turns")),
    *((name,) for name in ("blocks", "band", "depth_run")),
    ("rows", "columns"),
    ("rows", "columns", "split", "stream"),
]


class Case(NamedTuple):
    """With experts, each has `m` rows. `n` counts the rows of gate and up alike."""

    product: str
    m: int
    n: int
    k: int
    experts: int
    seed: int

    def __str__(self) -> str:
        return f"{self.product} {self.m}x{self.n}x{self.k}"

    def make_kernel(self, dynamic: bool) -> Kernel:
        product, m, n, k, experts, _ = self
        if product == FUSED:
            return fused.make_kernel("NVFP4", m, n // 2, k, dispatches=True, dynamic=dynamic)
        format = product.removeprefix(EXPERTS).partition(" ")[0]
        if experts and format.startswith("fp8"):
            return moe.make_kernel(product, moe.Work(experts, m, n, k, dynamic=dynamic))
        if experts:
            work = moe.Work(experts, m, n, k, format, "bfloat16", format, True, dynamic=dynamic)
            return moe.make_kernel(product, work)
        repacked = format not in linear.PRODUCTS and not product.endswith(PLAIN)
        rounds = product.endswith(ROUNDED)
        dense = linear.Work(format, m, n, k, repacked, dynamic, round_weights=rounds)
        dense = replace(dense, activations=ACTIVATIONS.get(product.removeprefix(format)))
        return linear.make_kernel(product, dense, counts_activations=True)

    def count_quotas(self, total: int) -> dict[str, int]:
        """How many schedules each atom gets. One that cannot win needs only a few."""
        shares = (
            {"mma_sync": 6, "wgmma_swapped": 3, "wgmma": 1}
            if self.m <= 16
            else {"mma_sync": 3, "wgmma_swapped": 5, "wgmma": 2}
            if self.m <= 96
            else {"mma_sync": 0.3, "wgmma_swapped": 4, "wgmma": 5}
        )
        # wgmma needs a decoded copy of other weights, which only many rows of FP8 get.
        if self.product.endswith(tuple(ACTIVATIONS)) and self.m > MOST_ROWS_WITHOUT_COPY:
            shares = {"wgmma": 1, "wgmma_transposed": 1}
        elif self.product not in (*linear.PRODUCTS, FUSED, EXPERTS + "fp8_128x128"):
            del shares["wgmma"]
        return {atom: math.ceil(total * s / sum(shares.values())) for atom, s in shares.items()}


def draw_cases() -> Iterator[Case]:
    """Without end. Those that are held out come from a seed of their own."""
    generators = {seed: random.Random(seed) for seed in (FITTED_SEED, HELD_OUT_SEED)}
    for number, product in enumerate(itertools.cycle(PRODUCTS), 1):
        seed = FITTED_SEED if number % HELD_OUT_EVERY else HELD_OUT_SEED
        generator = generators[seed]
        m, n, k = draw_shape(generator, *ROWS[number % len(ROWS)])
        experts = 0
        if product.startswith(EXPERTS):
            n, k = draw_size(generator, 1536, 6144, 256), draw_size(generator, 2048, 7168, 512)
            experts = math.ceil(LEAST_EXPERT_WEIGHTS / (n * k))
            m = draw_size(generator, 1, MOST_EXPERT_ROWS // experts)
        yield Case(product, m, n, k, experts, seed)


def list_table_cases() -> list[Case]:
    """Shapes of the performance tables. They are fitted too, unlike those of drawn.py."""
    per_32, per_128 = "int4_1x32_bf16", "int4_1x128_bf16"
    layers = (21504, 5376), (5376, 21504), (28672, 4096), (4096, 4096)
    prefill = per_128, per_128 + PLAIN, per_128 + ROUNDED, per_32, "nvfp4"
    sweep = {
        per_128: (16, 64, 128, 129, 200, 256, 257, 400, 512, 513, 700, 1024, 4096),
        linear.BF16_PRODUCT: (129, 256, 257, 512, 513),
        "nvfp4": (1, 16, 256, 512, 1024, 4096),
        linear.FP8_PRODUCT: (16, 128),
    }
    shapes = [
        *((product, m, 4096, 7168) for product, rows in sweep.items() for m in rows),
        *(
            (product, m, *layer)
            for product in (per_32, per_128)
            for m in (1, 16)
            for layer in layers
        ),
        *((per_128 + PLAIN, 16, *layer) for layer in layers),
        *((product + PLAIN, 1, *layers[1]) for product in (per_32, per_128)),
        *((product, 1, *layers[0]) for product in ("nvfp4", "mxfp4")),
        *((product, 4096, 6144, 7168) for product in prefill),
        *((linear.FP8_PRODUCT, 4096, *layer) for layer in TABLES["fp8_prefill"].shapes),
        *((per_128 + each, 4096, 6144, 7168) for each in ACTIVATIONS),
        *((FUSED, m, 4096, 7168) for m in (257, 513, 1024, 4096)),
        *((per_32, 1, *layer) for layer in MODEL_SHAPES if layer not in layers),
    ]
    return [Case(*shape, 0, FITTED_SEED) for shape in shapes]


def choose_varied(ranked: Sequence[str], count: int) -> list[str]:
    """The first few, and then those that are most unlike the chosen ones without being far down."""
    traits = {
        schedule: [(names, *map(read_fields(schedule).get, names)) for names in VARIED]
        for schedule in ranked[:DEEPEST_RANK]
    }
    ranks = {schedule: rank for rank, schedule in enumerate(traits)}
    seen: Counter[object] = Counter()

    def rate(schedule: str) -> float:
        novelty = sum(0.5 ** seen[trait] for trait in traits[schedule])
        return novelty * (len(chosen) >= count // 2) - RANK_WEIGHT * math.log1p(ranks[schedule])

    chosen: list[str] = []
    while ranks and len(chosen) < count:
        chosen.append(max(ranks, key=rate))
        seen.update(traits[chosen[-1]])
        del ranks[chosen[-1]]
    return chosen


class Choosing(NamedTuple):
    """About `schedules` for each case. `against` is the tree of another build."""

    schedules: int
    against: Path | None = None
    # Whether to take those with `stores`, `turns` or a short `horizon` too, which rarely win.
    takes_all: bool = True


def is_usual(schedule: str) -> bool:
    fields = read_fields(schedule)
    return not {"stores", "turns"} & set(fields) and fields.get("horizon") != "1"


def list_schedules(case: Case, choosing: Choosing) -> list[str]:
    """First the defaults for a dynamic M: the other build's, if there is one, and this build's."""
    kernel = case.make_kernel(dynamic=True)
    chosen = []
    for package in (builds.load(choosing.against), qgemm) if choosing.against else (qgemm,):
        function = package.compile(kernel.program.text, backend="eval")
        compiled = Compiled(function, function.schedules)
        factors = NEIGHBOURS if package is qgemm and not case.experts else NEIGHBOURS[:1]
        chosen += [compiled.find_schedule(round(kernel.rows * each)) for each in factors]
    text = case.make_kernel(dynamic=False).program.text
    (launch,) = qgemm.tune(text, list_only=True, limit=12 * DEEPEST_RANK, progress=None)
    listed = [each["schedule"] for each in launch["candidates"]]
    listed = [each for each in listed if choosing.takes_all or is_usual(each)]
    for atom, quota in case.count_quotas(choosing.schedules).items():
        own = [each for each in listed if read_fields(each)["atom"] == atom]
        chosen += choose_varied(own, quota)
    return list(dict.fromkeys(chosen))
