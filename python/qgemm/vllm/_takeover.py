"""Takes over each layer whose kernels compile and are fast, and reports on the others."""

import contextlib
import re
import time
import warnings
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

import torch

import qgemm
from qgemm.torch import SlowPathWarning
from qgemm.vllm import log
from qgemm.vllm._products import Product, build
from qgemm.vllm._stored import Experts, Linear


class Candidate(Protocol):
    """A quantized layer, with its weights as they were loaded."""

    name: str

    def describe(self) -> Linear | Experts:
        """Changes nothing. Raises `qgemm.Error` with the reason for leaving the layer alone."""

    def adopt(self, product: Product) -> None:
        """Drops the loaded weights, and computes with `product` from now on."""


def _rehearse(product: Product, rows: int) -> None:
    is_gpu = product.device.type == "cuda"
    with torch.cuda.device(product.device) if is_gpu else contextlib.nullcontext():
        product.rehearse(rows)


def take_over(candidates: Iterable[Candidate]) -> dict[str, str]:
    """Returns the kind of each layer that it took.

    The first layer of a kind waits, with both forms of its weights, while that kind compiles.
    """
    start = time.perf_counter()
    taken: dict[str, str] = {}
    left: dict[str, list[str]] = {}
    trials: dict[str, list[Future[None]]] = {}
    waiting = []

    def settle(candidate: Candidate, product: Product) -> None:
        try:
            for trial in trials[product.kind]:
                trial.result()
        except (qgemm.Error, SlowPathWarning) as problem:
            left.setdefault(str(problem), []).append(candidate.name)
        else:
            candidate.adopt(product)
            taken[candidate.name] = product.kind

    with warnings.catch_warnings(), ThreadPoolExecutor() as pool:
        warnings.simplefilter("error", SlowPathWarning)
        for candidate in candidates:
            try:
                product = build(candidate.describe())
            except qgemm.Error as problem:
                left.setdefault(str(problem), []).append(candidate.name)
                continue
            if product.kind in trials:
                settle(candidate, product)
            else:
                counts = product.list_rehearsals()
                trials[product.kind] = [pool.submit(_rehearse, product, n) for n in counts]
                waiting.append((candidate, product))
        for each in waiting:
            settle(*each)

    for reason, names in left.items():
        log.warning("qgemm leaves %s to vLLM: %s", _summarize(names), reason)
    total, seconds = len(taken) + sum(map(len, left.values())), time.perf_counter() - start
    log.info("qgemm took %d of %d quantized layers in %.1f s", len(taken), total, seconds)
    return taken


def _summarize(names: list[str]) -> str:
    """Names that differ only in their first number, as in `layers.{0,1}.mlp`."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name in names:
        before, number, after = [*re.split(r"(?<=\.)(\d+)(?=\.)", name, maxsplit=1), "", ""][:3]
        groups.setdefault((before, after), []).append(number)
    return ", ".join(
        before + (f"{{{','.join(numbers)}}}" if len(numbers) > 1 else numbers[0]) + after
        for (before, after), numbers in groups.items()
    )
