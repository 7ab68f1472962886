// One warp's 16x16x256 product through CUDA's own wmma API. It reads both
// operands from standard input, and writes the result to standard output.
#include <cstdio>
#include <cstring>

#include <mma.h>

namespace wmma = nvcuda::wmma;

constexpr int kExtent = 16, kDepth = 256;

__device__ __align__(32) half operands[2][kExtent * kDepth];
__device__ __align__(32) float result[kExtent * kExtent];

/// `step` elements lie between neighbours along K, and `pitch` between lines.
template <typename Order>
__global__ void multiply(int step, int pitch) {
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, Order> b;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums;
  wmma::fill_fragment(sums, 0);
  for (int k = 0; k < kDepth; k += kExtent) {
    wmma::load_matrix_sync(a, operands[0] + k, kDepth);
    wmma::load_matrix_sync(b, operands[1] + k * step, pitch);
    wmma::mma_sync(sums, a, b, sums);
  }
  wmma::store_matrix_sync(result, sums, kExtent, wmma::mem_row_major);
}

int main(int argc, char **argv) {
  static char bytes[sizeof operands];
  if (argc != 2 || std::fread(bytes, sizeof bytes, 1, stdin) != 1 ||
      cudaMemcpyToSymbol(operands, bytes, sizeof bytes))
    return 1;
  if (std::strcmp(argv[1], "row") == 0)
    multiply<wmma::row_major><<<1, 32>>>(kExtent, kExtent);
  else
    multiply<wmma::col_major><<<1, 32>>>(1, kDepth);
  return cudaMemcpyFromSymbol(bytes, result, sizeof result) ||
         std::fwrite(bytes, sizeof result, 1, stdout) != 1;
}
