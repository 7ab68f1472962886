// A whole program: @main calls a compiled function and prints its result.
func.func private @printMemrefF32(tensor<*xf32>)

func.func @layer(%x: tensor<?x32xf16>, %w: tensor<4x32xf16>) -> tensor<?x4xf32> {
  %y = qgemm.matmul %x, %w : tensor<?x32xf16>, tensor<4x32xf16> -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

func.func @main() {
  %ones = arith.constant dense<1.0> : tensor<2x32xf16>
  %w = arith.constant dense<0.5> : tensor<4x32xf16>
  %x = tensor.cast %ones : tensor<2x32xf16> to tensor<?x32xf16>
  %y = call @layer(%x, %w) : (tensor<?x32xf16>, tensor<4x32xf16>) -> tensor<?x4xf32>
  %any = tensor.cast %y : tensor<?x4xf32> to tensor<*xf32>
  call @printMemrefF32(%any) : (tensor<*xf32>) -> ()
  return
}
