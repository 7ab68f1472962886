"""Weights whose codes index a small table."""

import numpy as np
import pytest

import qgemm
from support.contractions import draw
from support.plans import list_launches_for

TABLE = np.float32([-9, -7, -6, -4, -3, -2, -1, 0, 1, 2, 3, 5, 6, 8, 11, 12])
CODES, WEIGHTS = "tensor<72x192xi4>", "tensor<72x192xbf16>"
TAKE = f"""%i = arith.extui %codes : {CODES} to tensor<72x192xi32>
  %v = qgemm.take %table[%i] : tensor<16xf32>, tensor<72x192xi32> -> tensor<72x192xf32>
  %w = arith.truncf %v : tensor<72x192xf32> to {WEIGHTS}"""
SPELLINGS = {
    "take": TAKE,
    "constant": f"%own = arith.constant dense<{TABLE.tolist()}> : tensor<16xf32>\n"
    + TAKE.replace("%table", "%own"),
    "extract": f"""%empty = tensor.empty() : {WEIGHTS}
      %w = linalg.generic {{
          indexing_maps = [affine_map<(n, k) -> (n, k)>, affine_map<(n, k) -> (n, k)>],
          iterator_types = ["parallel", "parallel"]}}
          ins(%codes : {CODES}) outs(%empty : {WEIGHTS}) {{
      ^bb0(%code: i4, %unused: bf16):
        %i = arith.index_castui %code : i4 to index
        %v = tensor.extract %table[%i] : tensor<16xf32>
        %narrow = arith.truncf %v : f32 to bf16
        linalg.yield %narrow : bf16
      }} -> {WEIGHTS}""",
}


def run(decoding, m, backend, table=TABLE, chip=None):
    text = f"""func.func @table(%x: tensor<{m}x192xbf16>, %bytes: tensor<72x96xi8>,
                                %table: tensor<16xf32>) -> tensor<{m}x72xf32> {{
      %codes = qgemm.unpack %bytes : tensor<72x96xi8> -> {CODES}
      {decoding}
      %y = qgemm.matmul %x, %w : tensor<{m}x192xbf16>, {WEIGHTS} -> tensor<{m}x72xf32>
      return %y : tensor<{m}x72xf32>
    }}""".replace("tensor<16xf32>", f"tensor<{len(table)}xf32>")
    function = qgemm.compile(text, chip, backend)
    x, codes = draw((m, 192)), np.random.default_rng(0).integers(0, 16, (72, 192), np.uint8)
    found = function(x, codes[:, ::2] | codes[:, 1::2] << 4, table)
    np.testing.assert_array_equal(found, np.float32(x) @ TABLE[codes].T)
    return len(list_launches_for(function, []))


@pytest.mark.parametrize("m", [1, 140])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_table_is_read_in_registers(backend, spelling, m):
    assert run(SPELLINGS[spelling], m, backend) == 1


def test_a_table_that_no_warp_holds_is_read_by_a_launch_of_its_own():
    assert run(TAKE, 3, "sim", np.resize(TABLE, 40)) == 2


def test_codes_past_a_short_table_are_reported(backend):
    with pytest.raises(qgemm.Error, match=r"index|indices"):
        run(TAKE, 3, backend, TABLE[:15])
