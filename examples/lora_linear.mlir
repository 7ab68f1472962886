// A linear layer with a low-rank branch: x W^T + (x A^T) B^T.
//
// One kernel computes the narrow x A^T. A second multiplies by W, and then adds the branch to
// the same accumulator in a short K loop of its own.
func.func @lora_linear(%x: tensor<?x1024xbf16>, %w: tensor<1024x1024xbf16>,
                       %a: tensor<32x1024xbf16>, %b: tensor<1024x32xbf16>) -> tensor<?x1024xbf16> {
  %base = qgemm.matmul %x, %w : tensor<?x1024xbf16>, tensor<1024x1024xbf16> -> tensor<?x1024xf32>
  %narrow = qgemm.matmul %x, %a : tensor<?x1024xbf16>, tensor<32x1024xbf16> -> tensor<?x32xbf16>
  %branch = qgemm.matmul %narrow, %b : tensor<?x32xbf16>, tensor<1024x32xbf16> -> tensor<?x1024xf32>
  %sum = arith.addf %base, %branch : tensor<?x1024xf32>
  %y = arith.truncf %sum : tensor<?x1024xf32> to tensor<?x1024xbf16>
  return %y : tensor<?x1024xbf16>
}
