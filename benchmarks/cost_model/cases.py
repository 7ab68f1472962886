"""The products and shapes whose schedules are timed, and which of their schedules."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import qgemm
from cost_model.timings import FITTED_SEED, HELD_OUT_SEED, read_fields
from harness.contenders import Kernel
from workloads import fused, linear, moe
from workloads.drawn_shapes import draw_shape, draw_size

FUSED, EXPERTS, ROUNDED, PLAIN = "fused", "experts of ", " rounded", " plain"
# In the proportions in which they are drawn. Weights are repacked unless their name says "plain".
PRODUCTS = [
    *[linear.FP8_PRODUCT, FUSED, "nvfp4", "int4_1x128_bf16" + ROUNDED, "mxfp4"],
    *[linear.BF16_PRODUCT, "int4_1x32_bf16" + ROUNDED, "int4_1x128_bf16", EXPERTS + "fp8_128x128"],
    *[linear.FP8_PRODUCT, FUSED, "nvfp4", "int4_1x32_bf16", "int4_1x128_bf16" + PLAIN],
    *[linear.FP8_PRODUCT, FUSED, "mxfp4", EXPERTS + "nvfp4", "int8_1x128_bf16"],
    *[linear.FP8_PRODUCT, FUSED, "int4_1x128_bf16" + ROUNDED, linear.INT8_PRODUCT],
]
HELD_OUT_EVERY = 5
# All experts together are several times the size of the cache.
LEAST_EXPERT_WEIGHTS, MOST_EXPERT_ROWS = 4 * 10**8, 16384
# Far down an atom's list, no schedule is plausible.
DEEPEST_RANK, RANK_WEIGHT = 250, 1.0
# The fields whose values should all be seen, alone and together.
VARIED = [
    *((name,) for name in ("depth", "warps", "parts", "teams", "cluster", "stages", "strips")),
    *((name,) for name in ("rows", "columns", "split", "stream", "stores", "horizon", "turns")),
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
            return fused.make_kernel("NVFP4", m, n // 2, k, dynamic=dynamic)
        format = product.removeprefix(EXPERTS).removesuffix(ROUNDED).removesuffix(PLAIN)
        if experts and format.startswith("fp8"):
            return moe.make_kernel(product, moe.Work(experts, m, n, k, dynamic=dynamic))
        if experts:
            work = moe.Work(experts, m, n, k, format, "bfloat16", format, True, dynamic=dynamic)
            return moe.make_kernel(product, work)
        repacked = format not in linear.PRODUCTS and not product.endswith(PLAIN)
        rounds = product.endswith(ROUNDED)
        dense = linear.Work(format, m, n, k, repacked, dynamic, round_weights=rounds)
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
        # wgmma would need a decoded copy of other weights.
        if self.product not in (*linear.PRODUCTS, FUSED, EXPERTS + "fp8_128x128"):
            del shares["wgmma"]
        return {atom: math.ceil(total * s / sum(shares.values())) for atom, s in shares.items()}


def draw_cases() -> Iterator[Case]:
    """Without end. Those that are held out come from a seed of their own."""
    generators = {seed: random.Random(seed) for seed in (FITTED_SEED, HELD_OUT_SEED)}
    for number, product in enumerate(itertools.cycle(PRODUCTS), 1):
        seed = FITTED_SEED if number % HELD_OUT_EVERY else HELD_OUT_SEED
        generator = generators[seed]
        # With the fewest rows, all shapes are much alike.
        m, n, k = draw_shape(generator, least_rows=1 if number % 3 == 0 else 12)
        experts = 0
        if product.startswith(EXPERTS):
            n, k = draw_size(generator, 1536, 6144, 256), draw_size(generator, 2048, 7168, 512)
            experts = math.ceil(LEAST_EXPERT_WEIGHTS / (n * k))
            m = draw_size(generator, 1, MOST_EXPERT_ROWS // experts)
        yield Case(product, m, n, k, experts, seed)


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
        return novelty * (len(chosen) >= count // 5) - RANK_WEIGHT * math.log1p(ranks[schedule])

    chosen: list[str] = []
    while ranks and len(chosen) < count:
        chosen.append(max(ranks, key=rate))
        seen.update(traits[chosen[-1]])
        del ranks[chosen[-1]]
    return chosen


def list_schedules(case: Case, count: int) -> list[str]:
    """About `count` schedules, the default first."""
    text = case.make_kernel(dynamic=False).program.text
    (launch,) = qgemm.tune(text, list_only=True, limit=4 * DEEPEST_RANK, progress=None)
    listed = [each["schedule"] for each in launch["candidates"]]
    chosen = listed[:1]
    for atom, quota in case.count_quotas(count).items():
        own = [each for each in listed if read_fields(each)["atom"] == atom]
        chosen += choose_varied(own, quota)
    return list(dict.fromkeys(chosen))
