"""Times schedules of the two products of expert layers, for the fit of the table `Groups`.

Run it in benchmarks/ as `python -m cost_model.groups --results FILE`. Needs an H100 or H200.
"""

import argparse
import functools
import json
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

import qgemm
import timing
from cost_model.cases import HELD_OUT_EVERY, choose_varied
from cost_model.collect import as_list, describe_gpu, find_difference
from cost_model.timings import FITTED_SEED, HELD_OUT_SEED, KIND, Record, read_fields
from qgemm.formats.format import get_format
from qgemm.ir import TYPES, Builder, Groups, Recipe
from qgemm.ir.types import I32, ROWS
from qgemm.ops.moe.call import trace_activation
from qgemm.ops.moe.experts import Activations, Projection, write_gated
from qgemm.ops.moe.sorting import list_range_ends
from workloads.expert_layers import FP8, Case, draw_case, route
from workloads.inputs import Tensor, make_parts
from workloads.moe import make_experts

ROUTINGS = 4
# Taller groups take the constants of the card.
MOST_MEAN_ROWS = 64


@dataclass(frozen=True)
class Product:
    """Gate and up, or down, of a layer. Its blocks sort the picks unless it `takes_counts`."""

    case: Case
    is_down: bool
    takes_counts: bool
    rounds_weights: bool = False

    @property
    def projection(self) -> Projection:
        order = "plain" if self.case.format == FP8 else "pairs_v1"
        spec = replace(self.case.specs[self.is_down], order=order)
        return Projection(spec, rounded_to="bfloat16" if self.rounds_weights else "float32")

    @property
    def row_shape(self) -> tuple[int, ...]:
        """Of one row of the routing."""
        k = self.projection.shape[2]
        return (self.case.picks, k) if self.is_down and not self.takes_counts else (k,)

    @property
    def rows(self) -> int:
        return self.case.tokens * (self.case.picks if self.takes_counts else 1)

    def write(self, schedule: str = "") -> str:
        builder, projection = Builder(), replace(self.projection, schedule=schedule)
        format = get_format("fp8_1x128") if self.case.format == FP8 else "bfloat16"
        rows = Activations(format, Recipe(fast_math=True))
        stored = rows.stored((ROWS, *self.row_shape))
        x = stored.decode(builder, stored.add_arguments(builder, "x"))
        if self.takes_counts:
            groups = Groups(builder.argument(I32, (self.case.experts,)), "counts")
        else:
            groups = Groups(builder.argument(I32, (ROWS, self.case.picks)), "indices")
        if self.is_down:
            (z,) = projection.multiply(builder, "down", x, groups)
            results = [builder.to_type(z, TYPES["bfloat16"])]
        else:
            swiglu = trace_activation(qgemm.SwiGLU(), True, True)
            h = write_gated(builder, x, groups, projection, None, swiglu)
            results = list(rows.encode(builder, h, {}).values())
        span = f"array<i64: 0, {self.rows}, {self.rows}>"
        return builder.finish("experts", results, skip_unused_rows=True, range=span)

    def make_arguments(self) -> list[list[Tensor]]:
        """Several routings, and enough copies of the weights to exceed the cache."""
        case, shape = self.case, (self.rows, *self.row_shape)
        x = [torch.randn(shape).bfloat16()]
        if case.format == FP8:
            spec = qgemm.TensorSpec(get_format("fp8_1x128"), (x[0][..., 0].numel(), shape[-1]))
            x = [part.view(*shape[:-1], -1) for part in make_parts(spec)]
        weights = make_experts(case.format, *self.projection.shape)
        weights = [*map(torch.reshape, weights, self.projection.argument_shapes())]
        copies = min(timing.count_input_sets(weights[0].nbytes) - 1, ROUTINGS)
        every = [weights, *([part.clone() for part in weights] for _ in range(copies - 1))]
        sets = []
        for number in range(ROUTINGS * (1 if case.tokens > 4 else 4)):
            picks = route(case)[0]
            counts = torch.bincount(picks.flatten(), minlength=case.experts).int()
            sets.append([*x, counts if self.takes_counts else picks, *every[number % copies]])
        return sets

    def list_schedules(self, count: int) -> list[str]:
        """The default, and up to `count` more."""
        text = self.write()
        (launch,) = qgemm.tune(text, list_only=True, limit=20 * count, progress=None)
        ranked = [each["schedule"] for each in launch["candidates"]]
        # The cost model never compares that atom with the others.
        ranked = [each for each in ranked if read_fields(each)["atom"] != "wmma"]
        if self.case.format != FP8:
            # That atom decodes the weights through shared memory, which no group repays.
            ranked = [each for each in ranked if read_fields(each)["atom"] != "wgmma"]
        default = qgemm.compile(text, backend="eval").schedules[0]["schedule"]
        return list(dict.fromkeys([default, *choose_varied(ranked, count)]))


def split(case: Case) -> list[Product]:
    takes_counts = case.tokens > list_range_ends(case.experts, case.picks)[-1]
    return [Product(case, is_down, takes_counts) for is_down in (False, True)]


def draw_products(count: int) -> Iterator[tuple[int, Product]]:
    """Each with its seed."""
    generators = {seed: random.Random(f"groups {seed}") for seed in (FITTED_SEED, HELD_OUT_SEED)}
    for number in range(1, count + 1):
        seed = FITTED_SEED if number % HELD_OUT_EVERY else HELD_OUT_SEED
        case = draw_case(generators[seed], number)
        if case.tokens * case.picks <= MOST_MEAN_ROWS * case.experts:
            yield from ((seed, each) for each in split(case))


def describe(seed: int, product: Product, schedules: list[Record], gpu: Record) -> Record:
    facts = {"kind": KIND, "seed": seed, **asdict(product), **gpu}
    return {**facts, "program": product.write(), "schedules": schedules}


def time_schedules(
    product: Product, schedules: list[str], pool: ThreadPoolExecutor
) -> list[Record]:
    """Their results are checked against those of the first."""
    functions = pool.map(lambda each: qgemm.compile(product.write(each)), schedules)
    sets, expected = product.make_arguments(), list[Tensor]()
    records: list[Record] = [{"schedule": each} for each in schedules]
    replays = []
    for record, function in zip(records, functions, strict=True):
        found = as_list(function(*sets[0]))
        expected = expected or found
        # Scales may differ by a rounding, which the codes then show.
        if problem := find_difference(found[0], expected[0]):
            record["problem"] = problem
        replays.append(timing.Replay([functools.partial(function, *each) for each in sets]))
    with timing.use_gpu(alone=True):
        for record, replay in zip(records, replays, strict=True):
            record["microseconds"] = round(min(replay.measure() for _ in range(2)), 2)
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, required=True, metavar="FILE")
    parser.add_argument("--layers", type=int, default=40, metavar="N", help="that are drawn")
    parser.add_argument("--schedules", type=int, default=8, metavar="N", help="for each product")
    options = parser.parse_args()
    if qgemm.gpu_chip() != "sm_90a":
        parser.error(f"expected a GPU of sm_90a, but found {qgemm.gpu_chip()}")
    torch.set_default_device("cuda")
    with ThreadPoolExecutor() as pool, options.results.open("a") as file:
        for seed, product in draw_products(options.layers):
            timed = time_schedules(product, product.list_schedules(options.schedules), pool)
            print(json.dumps(describe(seed, product, timed, describe_gpu())), file=file, flush=True)


if __name__ == "__main__":
    main()
