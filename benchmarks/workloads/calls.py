"""Products as users call them, through `qgemm.linear`."""

import functools
from dataclasses import replace

import qgemm
import timing
from harness.contenders import Checked, Kernel
from workloads import linear
from workloads.linear import Work


def make_call(name: str, work: Work) -> Kernel:
    """Its program is the one that the call compiles, which is then in the disk cache."""

    def prepare(_: qgemm.Function) -> Checked:
        count = timing.count_input_sets(work.weight_bytes + 2 * work.m * work.k)
        sets, calls = linear.make_sets(work, count), []
        for *parts, x in sets:
            named = dict(zip(work.spec.parts, parts, strict=True))
            w = qgemm.QuantizedTensor.from_parts(work.spec, named)
            calls.append(functools.partial(qgemm.linear, x, w, round_weights=work.round_weights))
        # The allocator may hand out memory that holds another contender's right result.
        calls[0]().fill_(float("nan"))
        linear.check(work, sets[0], calls[0]())
        return Checked([calls])

    return replace(linear.make_kernel(name, work), prepare=prepare)
