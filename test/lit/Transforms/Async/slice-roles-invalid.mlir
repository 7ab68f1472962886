// RUN: qgemm-opt %s --qgemm-slice-roles --split-input-file --verify-diagnostics

gpu.module @kernels {
  gpu.func @loaded_by_another_role(%p: !llvm.ptr, %n: i32) kernel attributes {qgemm.warps = 4} {
    qgemm.roles warps [4, 1] {
      %x = llvm.load %p : !llvm.ptr -> i32
      // expected-error @+1 {{expected a role's ops to depend only on loop counters and kernel parameters}}
      llvm.store %x, %p {qgemm.role = 1} : i32, !llvm.ptr
    }, {
    ^bb0:
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @carried(%p: !llvm.ptr, %n: i32) kernel attributes {qgemm.warps = 4} {
    qgemm.roles warps [4, 1] {
      %last = scf.for %k = %n to %n step %n iter_args(%sum = %n) -> i32 : i32 {
        // expected-error @+1 {{expected a role's ops to depend only on loop counters and kernel parameters}}
        llvm.store %sum, %p {qgemm.role = 1} : i32, !llvm.ptr
        scf.yield %k : i32
      }
    }, {
    ^bb0:
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @two_branches(%p: !llvm.ptr, %n: i32, %wanted: i1) kernel attributes {qgemm.warps = 4} {
    qgemm.roles warps [4, 1] {
      // expected-error @+1 {{expected a role's ops to depend only on loop counters and kernel parameters}}
      scf.if %wanted {
        llvm.store %n, %p : i32, !llvm.ptr
      } else {
        llvm.store %n, %p {qgemm.role = 1} : i32, !llvm.ptr
      }
    }, {
    ^bb0:
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @used_by_another_role(%p: !llvm.ptr, %n: i32) kernel attributes {qgemm.warps = 4} {
    qgemm.roles warps [4, 1] {
      // expected-error @+1 {{expected to be used by its own role alone}}
      %x = llvm.load %p {qgemm.role = 1} : !llvm.ptr -> i32
      llvm.store %x, %p : i32, !llvm.ptr
    }, {
    ^bb0:
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @no_such_role(%p: !llvm.ptr, %n: i32) kernel attributes {qgemm.warps = 4} {
    qgemm.roles warps [4, 1] {
      // expected-error @+1 {{expected one of the 2 roles, but got 2}}
      llvm.store %n, %p {qgemm.role = 2} : i32, !llvm.ptr
    }, {
    ^bb0:
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @terminator(%wanted: i1) kernel attributes {qgemm.warps = 4} {
    qgemm.roles warps [4, 1] {
      scf.if %wanted {
        // expected-error @+1 {{expected a role only on an op of the first that has no regions and ends no block}}
        scf.yield {qgemm.role = 1}
      }
    }, {
    ^bb0:
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @region(%wanted: i1) kernel attributes {qgemm.warps = 4} {
    qgemm.roles warps [4, 1] {
      // expected-error @+1 {{expected a role only on an op of the first that has no regions and ends no block}}
      scf.if %wanted {
        qgemm.barrier
      } {qgemm.role = 1}
    }, {
    ^bb0:
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @in_a_later_role() kernel attributes {qgemm.warps = 4} {
    qgemm.roles warps [4, 1, 1] {
    ^bb0:
    }, {
      // expected-error @+1 {{expected a role only on an op of the first that has no regions and ends no block}}
      qgemm.barrier {qgemm.role = 2}
    }, {
    ^bb0:
    }
    gpu.return
  }
}
