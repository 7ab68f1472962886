"""A product with a short K that runs in the launch of a long one."""

import numpy as np
import pytest

import qgemm
from support.contractions import draw
from support.plans import list_launches_for

WEIGHTS = {
    "bf16": "%w = tensor.cast %codes : tensor<136x192xbf16> to tensor<136x192xbf16>",
    "i8": """%scales = arith.constant dense<2.0> : tensor<136x3xf32>
      %w = qgemm.dequantize %codes, %scales
          format(#qgemm.format<i8, block = [1, 64], scale = f32>)
          : tensor<136x192xi8>, tensor<136x3xf32> -> tensor<136x192xf32>""",
}
# What the result is of the long product c and the short one d.
ENDINGS = {
    "sum": ("%y = arith.addf %c, %d : $", lambda c, d: c + d),
    "late_sum": ("%r = math.absf %c : $\n%y = arith.addf %d, %r : $", lambda c, d: abs(c) + d),
    "product": ("%y = arith.mulf %c, %d : $", lambda c, d: c * d),
}


def write(m, rank, weights, ending, attributes):
    x, sums = f"tensor<{m}x192xbf16>", f"tensor<{m}x136xf32>"
    t, up = f"tensor<{m}x{rank}xbf16>", f"tensor<136x{rank}xbf16>"
    w = f"tensor<136x192x{'bf16' if weights == 'bf16' else 'f32'}>"
    return f"""func.func @lora(%x: {x}, %codes: tensor<136x192x{weights}>, %t: {t}, %up: {up})
        -> {sums} attributes {{{attributes}}} {{
      {WEIGHTS[weights]}
      %d = qgemm.matmul %t, %up : {t}, {up} -> {sums}
      %c = qgemm.matmul %x, %w : {x}, {w} -> {sums}
      {ENDINGS[ending][0].replace("$", sums)}
      return %y : {sums}
    }}"""


def check(backend, m, rank, weights="bf16", ending="sum", attributes="", chip="sm_90a"):
    function = qgemm.compile(write(m, rank, weights, ending, attributes), chip, backend)
    arguments = [draw((m, 192)), draw((136, 192), weights), draw((m, rank)), draw((136, rank))]
    x, w, t, up = map(np.float32, arguments)
    expected = ENDINGS[ending][1](x @ w.T * (1 if weights == "bf16" else 2), t @ up.T)
    np.testing.assert_array_equal(function(*arguments), expected)
    return len(list_launches_for(function, arguments))


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(("m", "rank"), [(3, 16), (140, 8), (140, 152)])
def test_both_loops_are_one_launch(device_backend, m, rank, ending):
    assert check(device_backend, m, rank, ending=ending) == 1


@pytest.mark.parametrize("m", [3, 140])
def test_quantized_weights_take_a_branch_too(device_backend, m):
    assert check(device_backend, m, 32, "i8") == 1


@pytest.mark.parametrize("chip", ["sm_75", "sm_80", "sm_100a"])
def test_other_chips_give_the_same_sums(chip):
    assert check("sim", 70, 32, chip=chip) <= 2


def test_a_schedule_that_shares_out_the_steps_keeps_its_launch():
    assert check("sim", 140, 32, attributes="qgemm.schedule = #qgemm.schedule<stream = 2>") == 2
