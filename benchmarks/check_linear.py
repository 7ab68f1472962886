"""Compares products with quantized weights with NumPy, bit for bit, in every combination.

The tests run a sample of these. This takes minutes with a GPU, and far longer in the simulator.
"""

import argparse
import functools
import itertools
import os
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import qgemm
from support import weight_checks as checks
from support.weight_checks import DEPTHS, ORDERS, REALS, ROWS, Case
from support.weight_reference import FORMATS

Check = Callable[[Case, str], object]


def list_checks(is_exhaustive: bool) -> dict[str, tuple[Check, Case]]:
    products = [
        Case(name, real, m, order, k)
        for (name, real, m, order), k in zip(
            itertools.product(FORMATS, REALS, ROWS, ORDERS), itertools.cycle(DEPTHS), strict=False
        )
    ]
    products += [
        Case(name, REALS[0], m, order, 768, int8_activations=True)
        for name, m, order in itertools.product(FORMATS, ROWS, ORDERS)
    ]
    decodings = itertools.product(checks.list_decoded_formats(), REALS[:2], (16, 256), ORDERS)
    decode = functools.partial(checks.check_decoding, is_exhaustive=is_exhaustive)
    found: dict[str, tuple[Check, Case]] = {
        f"product {case}": (checks.check_product, case) for case in products
    }
    return found | {
        f"decoding {case}": (decode, case) for case in itertools.starmap(Case, decodings)
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["gpu", "sim", "eval"], default="gpu")
    parser.add_argument("--only", default="", metavar="REGEX", help="such as 'product nvfp4.*m3'")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run each Nth check")
    parser.add_argument("--all-scales", action="store_true", help="all 65536 of f16 and of bf16")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    known = list_checks(options.all_scales)
    names = [name for name in known if re.search(options.only, name)][:: options.every]

    def fails(name: str) -> bool:
        check, case = known[name]
        try:
            check(case, options.backend)
        except (AssertionError, qgemm.Error) as error:
            print(f"FAILED: {name}: {error!s:.400}", flush=True)
            return True
        return False

    with ThreadPoolExecutor(options.jobs) as pool:
        failures = sum(pool.map(fails, names))
    print(f"{len(names) - failures} of {len(names)} checks passed")
    return bool(failures) or not names


if __name__ == "__main__":
    sys.exit(main())
