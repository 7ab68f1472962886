// Adds dY^T X to a weight's gradient. Both operands have the tokens first, and they are K.
//
// A caller that passes the gradient as the result too accumulates in place.
func.func @weight_gradient(%dy: tensor<?x512xbf16>, %x: tensor<?x1024xbf16>,
                           %gradient: tensor<512x1024xf32>)
    -> (tensor<512x1024xf32> {qgemm.in_place = 2}) {
  %sum = linalg.matmul
      indexing_maps = [affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (k, n)>,
                       affine_map<(m, n, k) -> (m, n)>]
      ins(%dy, %x : tensor<?x512xbf16>, tensor<?x1024xbf16>)
      outs(%gradient : tensor<512x1024xf32>) -> tensor<512x1024xf32>
  return %sum : tensor<512x1024xf32>
}
