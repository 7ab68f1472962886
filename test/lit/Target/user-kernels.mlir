// What people write in their own GPU modules reaches PTX.
// RUN: qgemm-opt %s --qgemm-lower-to-nvvm=chip=sm_80 | qgemm-translate --emit-ptx | FileCheck %s --implicit-check-not=__nv_

module attributes {gpu.container_module} {
  gpu.module @first {
    func.func @helper(%x: f32) -> f32 {
      %y = math.log %x : f32
      return %y : f32
    }

    // CHECK-LABEL: .entry control_flow(
    // CHECK: bar.sync
    // CHECK: atom.global.add.f32
    gpu.func @control_flow(%m: memref<64xf32>, %n: index)
        workgroup(%shared: memref<64xf32, #gpu.address_space<workgroup>>) kernel {
      %t = gpu.thread_id x
      %zero = arith.constant 0.0 : f32
      %sum = affine.for %i = 0 to %n iter_args(%partial = %zero) -> f32 {
        %x = affine.load %m[%i mod 64] : memref<64xf32>
        %y = func.call @helper(%x) : (f32) -> f32
        %next = arith.addf %partial, %y : f32
        affine.yield %next : f32
      }
      memref.store %sum, %shared[%t] : memref<64xf32, #gpu.address_space<workgroup>>
      gpu.barrier
      %row, %column = affine.delinearize_index %t into (8, 8) : index, index
      %slot = index.ceildivs %row, %n
      %first = arith.cmpi eq, %column, %n : index
      cf.cond_br %first, ^add, ^done
    ^add:
      %other = memref.load %shared[%slot] : memref<64xf32, #gpu.address_space<workgroup>>
      %old = memref.atomic_rmw addf %other, %m[%t] : (f32, memref<64xf32>) -> f32
      cf.br ^done
    ^done:
      gpu.return
    }

    // CHECK-LABEL: .entry reductions(
    // CHECK: shfl.sync.bfly
    gpu.func @reductions(%m: memref<?xf32>) kernel {
      %t = gpu.thread_id x
      %x = memref.load %m[%t] : memref<?xf32>
      %warp = gpu.subgroup_reduce maximumf %x : (f32) -> f32
      %block = gpu.all_reduce add %warp uniform {} : (f32) -> f32
      memref.store %block, %m[%t] : memref<?xf32>
      gpu.return
    }

    // CHECK-LABEL: .entry matrices(
    // CHECK: cvt.rz.f16x2.f32
    gpu.func @matrices(%m: memref<?x?xbf16>, %out: memref<2x2xi8>, %sums: memref<4xf32>) kernel {
      %c0 = arith.constant 0 : index
      %pad = arith.constant 0.0 : bf16
      %view = memref.subview %m[1, 2] [8, 8] [1, 1]
          : memref<?x?xbf16> to memref<8x8xbf16, strided<[?, 1], offset: ?>>
      %t = gpu.thread_id x
      %tile = vector.transfer_read %view[%t, %t], %pad
          : memref<8x8xbf16, strided<[?, 1], offset: ?>>, vector<4x2xbf16>
      %turned = vector.transpose %tile, [1, 0] : vector<4x2xbf16> to vector<2x4xbf16>
      %soft = math.tanh %turned : vector<2x4xbf16>
      %codes = arith.truncf %soft : vector<2x4xbf16> to vector<2x4xf4E2M1FN>
      %bytes = vector.bitcast %codes : vector<2x4xf4E2M1FN> to vector<2x2xi8>
      vector.transfer_write %bytes, %out[%c0, %c0] : vector<2x2xi8>, memref<2x2xi8>
      %wide = arith.extf %codes : vector<2x4xf4E2M1FN> to vector<2x4xf32>
      %zeros = arith.constant dense<0.0> : vector<4xf32>
      %columns = vector.multi_reduction <add>, %wide, %zeros [0] : vector<2x4xf32> to vector<4xf32>
      vector.store %columns, %sums[%c0] : memref<4xf32>, vector<4xf32>
      gpu.return
    }

    // CHECK-LABEL: .entry debugging(
    // CHECK-DAG: vprintf
    // CHECK-DAG: __assertfail
    gpu.func @debugging(%x: f32, %ok: i1) kernel {
      gpu.printf "%f\n", %x : f32
      cf.assert %ok, "not ok"
      gpu.return
    }
  }

  // Functions of different modules may share a name.
  gpu.module @second {
    func.func @helper(%x: f32) -> f32 {
      %y = arith.mulf %x, %x : f32
      return %y : f32
    }

    // CHECK-LABEL: .entry squares(
    // CHECK: mul.rn.f32 %{{r[0-9]+}}, [[X:%r[0-9]+]], [[X]];
    // CHECK-NEXT: st.
    gpu.func @squares(%x: f32, %out: memref<f32>) kernel {
      %y = func.call @helper(%x) : (f32) -> f32
      memref.store %y, %out[] : memref<f32>
      gpu.return
    }
  }

  func.func @host(%x: f32, %out: memref<f32>) {
    %one = arith.constant 1 : index
    gpu.launch_func @second::@squares blocks in (%one, %one, %one) threads in (%one, %one, %one)
        args(%x : f32, %out : memref<f32>)
    return
  }
}
