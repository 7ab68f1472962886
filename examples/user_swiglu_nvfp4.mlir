// A gated product in a kernel written by hand, with its result in NVFP4:
// silu(x * gate^T) * (x * up^T). Each warp takes 16 rows of x.

#nvfp4 = #qgemm.format<f4E2M1FN, block = [1, 16], scale = f8E4M3FN, global = f32>
!sums = vector<16x32xf32>
!weight = memref<128x256xf16>

gpu.module @kernels {
  gpu.func @swiglu(%x: memref<?x256xf16>, %gate: !weight, %up: !weight, %g: f32,
                   %y: memref<?x64xi8>, %y_scales: memref<?x8xf8E4M3FN>) kernel
      attributes {qgemm.launch = {blocks = affine_map<()[m] -> (m ceildiv 64)>, threads = 128, results = 2}} {
    %c0 = arith.constant 0 : index
    %c32 = arith.constant 32 : index
    %c128 = arith.constant 128 : index
    %c256 = arith.constant 256 : index
    %pad = arith.constant 0.0 : f16
    %zeros = arith.constant dense<0.0> : !sums
    %ones = arith.constant dense<1.0> : !sums
    %thread = gpu.global_id x
    %row = affine.apply affine_map<(t) -> (t floordiv 32 * 16)>(%thread)

    scf.for %n = %c0 to %c128 step %c32 {
      %gates, %ups = scf.for %k = %c0 to %c256 step %c32
          iter_args(%gate_sum = %zeros, %up_sum = %zeros) -> (!sums, !sums) {
        %a = vector.transfer_read %x[%row, %k], %pad {in_bounds = [false, true]}
            : memref<?x256xf16>, vector<16x32xf16>
        %b = vector.transfer_read %gate[%n, %k], %pad {in_bounds = [true, true]} : !weight, vector<32x32xf16>
        %c = vector.transfer_read %up[%n, %k], %pad {in_bounds = [true, true]} : !weight, vector<32x32xf16>
        %ab = qgemm.mma %a, %b into %gate_sum : vector<16x32xf16>, vector<32x32xf16> -> !sums
        %ac = qgemm.mma %a, %c into %up_sum : vector<16x32xf16>, vector<32x32xf16> -> !sums
        scf.yield %ab, %ac : !sums, !sums
      }

      %negated = arith.negf %gates : !sums
      %exp = math.exp %negated : !sums
      %divisor = arith.addf %exp, %ones : !sums
      %silu = arith.divf %gates, %divisor : !sums
      %h = arith.mulf %silu, %ups : !sums

      // Four lanes hold each block of 16.
      %codes, %scales = qgemm.quantize %h global(%g) format(#nvfp4) : !sums
      %bytes = qgemm.pack %codes : vector<16x32xf4E2M1FN> -> vector<16x16xi8>

      %byte = affine.apply affine_map<(n) -> (n floordiv 2)>(%n)
      %block = affine.apply affine_map<(n) -> (n floordiv 16)>(%n)
      vector.transfer_write %bytes, %y[%row, %byte] {in_bounds = [false, true]}
          : vector<16x16xi8>, memref<?x64xi8>
      vector.transfer_write %scales, %y_scales[%row, %block] {in_bounds = [false, true]}
          : vector<16x2xf8E4M3FN>, memref<?x8xf8E4M3FN>
    }
    gpu.return
  }
}
