// RUN: qgemm-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: vector<8xi4>) {
  // expected-error @+1 {{expected a tensor outside of a gpu.module, but got 'vector<8xi4>'}}
  %y = qgemm.pack %x : vector<8xi4> -> vector<4xi8>
  return
}

// -----

func.func @f(%q: tensor<8xi8>, %s: vector<1xf32>) {
  // expected-error @+1 {{expected only tensors or only vectors, but got 'tensor<8xi8>' and 'vector<1xf32>'}}
  %y = qgemm.dequantize %q, %s format(#qgemm.format<i8, block = [8], scale = f32>)
      : tensor<8xi8>, vector<1xf32> -> tensor<8xf32>
  return
}

// -----

gpu.module @kernels {
  func.func @f(%x: vector<1xf32>) {
    // expected-error @+1 {{expected at most 16384 elements in a vector, but got 'vector<16385xf32>'}}
    %y = qgemm.block_broadcast %x [all] : vector<1xf32> -> vector<16385xf32>
    return
  }
}

// -----

gpu.module @kernels {
  func.func @f(%x: vector<f32>) {
    // expected-error @+1 {{expected a vector of rank 1 or more, but got 'vector<f32>'}}
    %y = qgemm.block_reduce add %x [] : vector<f32> -> vector<f32>
    return
  }
}
