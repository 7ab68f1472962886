// RUN: qgemm-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{expected a multicast of 1, 2 or 4, and a band of 1 or a multiple of it up to 64, but got 3 and 3}}
#attribute = #qgemm.grid<multicast = 3, band = 3>

// -----

// expected-error @+1 {{expected 1 to 8 blocks for a column of tiles, but got 9}}
#attribute = #qgemm.columns<blocks = 9, cluster = true>

// -----

// expected-error @+1 {{but got 4 and 2}}
#attribute = #qgemm.persistent<multicast = 4, band = 2>

// -----

// expected-error @+1 {{but got 1 and 128}}
#attribute = #qgemm.persistent<band = 128>

// -----

// expected-error @+1 {{expected a split or a multicast, but got both}}
#attribute = #qgemm.grid<multicast = 2, band = 2, split = 2>

// -----

// expected-error @+1 {{expected 1 to 8 blocks that share a tile, but got 0}}
#attribute = #qgemm.grid<split = 0>

// -----

// expected-error @+1 {{expected 1 to 8 blocks that share a tile, but got 9}}
#attribute = #qgemm.stream_k<sharers = 9>

// -----

// expected-error @+1 {{expected a map from symbols to batches and rows}}
#attribute = #qgemm.batched<inner = #qgemm.grid<>, shape = affine_map<() -> (2)>>

// -----

// expected-error @+1 {{around a distribution without any}}
#attribute = #qgemm.batched<inner = #qgemm.batched<inner = #qgemm.grid<>, shape = affine_map<() -> (2, 8)>>, shape = affine_map<() -> (2, 8)>>

// -----

// expected-error @+1 {{expected an entry for each of 4 groups, but got 5}}
#attribute = #qgemm.grouped<inner = #qgemm.grid<>, grouping = <counts>, groups = 4, entries = 5>

// -----

// expected-error @+1 {{expected a padding of 1 or the grouping's alignment, but got 8}}
#attribute = #qgemm.grouped<inner = #qgemm.grid<>, grouping = <counts>, groups = 4, entries = 4, padding = 8>

// -----

// expected-error @+1 {{unknown attribute '#qgemm.spiral'}}
#attribute = #qgemm.spiral<>

// -----

#limits = affine_map<() -> (200, 64)>
!integers = !qgemm.buffer<i32, 4>

func.func @f(%g: !integers) {
  // expected-error @+1 {{expected groups and a status with #qgemm.grouped, and only then}}
  qgemm.for_tiles() within #limits shape [64, 16] by #qgemm.grid<> groups(%g : !integers) {
  ^bb0(%i: i32, %j: i32):
  }
  return
}

// -----

#limits = affine_map<() -> (200, 64)>

func.func @f() {
  // expected-error @+1 {{expected groups and a status with #qgemm.grouped, and only then}}
  qgemm.for_tiles() within #limits shape [64, 16]
      by #qgemm.grouped<inner = #qgemm.grid<>, grouping = <indices>, groups = 4> {
  ^bb0(%i: i32, %j: i32, %start: i32, %count: i32, %number: i32):
  }
  return
}

// -----

#limits = affine_map<() -> (200, 64)>
!floats = !qgemm.buffer<f32, 16>
!integers = !qgemm.buffer<i32, 4>

func.func @f(%g: !floats, %s: !integers) {
  // expected-error @+1 {{expected groups of i32, or indices of i64, but got 'f32'}}
  qgemm.for_tiles() within #limits shape [64, 16]
      by #qgemm.grouped<inner = #qgemm.persistent<>, grouping = #qgemm.grouping<counts>, groups = 4, entries = 4>
      groups(%g : !floats) status(%s : !integers) {
  ^bb0(%i: i32, %j: i32, %start: i32, %count: i32, %number: i32):
  }
  return
}

// -----

#limits = affine_map<() -> (200, 64)>

func.func @f() {
  // expected-error @+1 {{expected the body to take an i32 row and column, and its group's start, count and number}}
  qgemm.for_tiles() within #limits shape [64, 16] by #qgemm.batched<inner = #qgemm.grid<>, shape = affine_map<() -> (2, 100)>> {
  ^bb0(%i: i32, %j: i32):
  }
  return
}

// -----

#limits = affine_map<() -> (200, 64)>

func.func @f() {
  // expected-error @+1 {{expected the body to take an i32 row and column, and its begin, end, place and sharers}}
  qgemm.for_tiles() within #limits shape [64, 16] steps 4 by #qgemm.grid<split = 2> {
  ^bb0(%i: i32, %j: i32):
  }
  return
}

// -----

#limits = affine_map<() -> (200, 64)>

func.func @f() {
  // expected-error @+1 {{expected steps, at most 2097152, only where blocks share tiles}}
  qgemm.for_tiles() within #limits shape [64, 16] steps 4 by #qgemm.grid<> {
  ^bb0(%i: i32, %j: i32, %begin: i32, %end: i32, %place: i32, %sharers: i32):
  }
  return
}

// -----

#limits = affine_map<() -> (200, 64)>

func.func @f() {
  // expected-error @+1 {{expected a shape of up to 32768 that divides into 3 parts, but got 64x16}}
  qgemm.for_tiles() within #limits shape [64, 16] parts 3 by #qgemm.grid<> {
  ^bb0(%i: i32, %j: i32):
  }
  return
}

// -----

// expected-error @+1 {{expected a capacity of 1 to 8192 rows, but got 8193}}
#sorted = #qgemm.sorted<inner = #qgemm.persistent<>, groups = 4, capacity = 8193>
