#ifndef QGEMM_DIALECT_PLANOPS_TD
#define QGEMM_DIALECT_PLANOPS_TD

include "mlir/IR/SymbolInterfaces.td"
include "qgemm/Dialect/TileAttrs.td"
include "qgemm/Dialect/Types.td"

def QGemm_StatusType : Type<
    CPred<"$_self == ::mlir::qgemm::BufferType::get($_self.getContext(), "
          "::mlir::IntegerType::get($_self.getContext(), 32), 4)">,
    "!qgemm.buffer<i32, 4>", "::mlir::qgemm::BufferType">,
    BuildableType<"$_builder.getType<::mlir::qgemm::BufferType>($_builder.getI32Type(), 4)">;

def QGemm_PlanOp : QGemm_Op<"plan",
    [IsolatedFromAbove, NoRegionArguments, NoTerminator, SingleBlock, Symbol]> {
  let summary = "Internal: the buffers and launches that stand for a function";
  let description = [{
    Symbol `n` of every affine map in the body is its `n`th `plan.size`.

    ```mlir
    qgemm.plan @double {
      %x = qgemm.plan.buffer argument affine_map<()[m] -> (m, 64)> : !qgemm.buffer<f32, 16>
      %y = qgemm.plan.buffer result affine_map<()[m] -> (m, 64)> : !qgemm.buffer<f32, 16>
      %m = qgemm.plan.size %x[0] : !qgemm.buffer<f32, 16>
      qgemm.plan.launch @kernels::@double(%x, %y, %m)
          : !qgemm.buffer<f32, 16>, !qgemm.buffer<f32, 16>, i32
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$sym_name attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

class QGemm_PlanPartOp<string mnemonic, list<Trait> traits = []>
    : QGemm_Op<"plan." # mnemonic, traits # [HasParent<"PlanOp">]>;

def QGemm_PlanBufferOp : QGemm_PlanPartOp<"buffer"> {
  let summary = "Internal: an argument, a result or a piece of workspace";
  let description = [{
    Workspace `per_block` has its shape once for each block of a persistent launch.
    A result may have the memory of the argument that `in_place` numbers. If it
    `keeps` that argument's elements, the launches only write some of its own.
  }];
  let arguments = (ins QGemm_RoleAttr:$role, AffineMapAttr:$shape,
                       OptionalAttr<TypeAttr>:$value_type, UnitAttr:$per_block,
                       OptionalAttr<I64Attr>:$in_place, UnitAttr:$keeps);
  let builders = [
    OpBuilder<(ins "Type":$result, "Role":$role, "AffineMap":$shape, "TypeAttr":$valueType,
                   CArg<"bool", "false">:$perBlock), [{
      build($_builder, $_state, result, role, shape, valueType, perBlock, IntegerAttr());
    }]>
  ];
  let results = (outs QGemm_BufferType:$result);
  let assemblyFormat = [{
    $role $shape (`per_block` $per_block^)? (`of` `(` $value_type^ `)`)? attr-dict `:` qualified(type($result))
  }];
}

def QGemm_PlanSizeOp : QGemm_PlanPartOp<"size"> {
  let summary = "Internal: a dynamic extent of an argument";
  let arguments = (ins QGemm_BufferType:$buffer,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$dim);
  let results = (outs I32:$result);
  let assemblyFormat = "$buffer `[` $dim `]` attr-dict `:` qualified(type($buffer))";
}

def QGemm_PlanBoundOp : QGemm_PlanPartOp<"bound"> {
  let summary = "Internal: the elements that a slice leaves of its tensor";
  let description = [{
    A call is refused if a result of `room` is negative.
  }];
  let arguments = (ins AffineMapAttr:$room);
  let assemblyFormat = "$room attr-dict";
}

def QGemm_PlanStatusOp : QGemm_PlanPartOp<"status"> {
  let summary = "Internal: the word in which kernels report bad indices";
  let description = [{
    Kernels store a code of `qgemm/Runtime/Fault.h` in it, and never clear it.
  }];
  let results = (outs QGemm_StatusType:$result);
  let assemblyFormat = "attr-dict";
}

def QGemm_PlanTensorMapOp : QGemm_PlanPartOp<"tensor_map"> {
  let summary = "Internal: the recipe for a tensor map";
  let description = [{
    Dimensions are innermost first. `offset` and `strides` are in bytes, and the
    strides leave out the first dimension. Each is multiplied by its result of
    `factors`, if there are any. A `trimmed` box has only the rows that
    are left for the last box along the outermost dimension. The L2 cache takes
    `fetch` bytes from memory at a time. If the bytes are `packed` with codes of
    that many bits, the first dimension counts those, and each 16 fill 16 bytes of a box.
  }];
  let arguments = (ins QGemm_BufferType:$buffer, I64Attr:$offset,
      AffineMapAttr:$extents, DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$box,
      I64Attr:$swizzle, UnitAttr:$trimmed,
      DefaultValuedAttr<I64Attr, "128">:$fetch, OptionalAttr<AffineMapAttr>:$factors,
      DefaultValuedAttr<I64Attr, "0">:$packed);
  let results = (outs QGemm_TensorMapType:$result);
  let assemblyFormat = [{
    $buffer `offset` $offset `extents` $extents `strides` $strides (`times` $factors^)?
    `box` $box
    (`trimmed` $trimmed^)? `swizzle` $swizzle (`fetch` $fetch^)?
    (`packed` $packed^)? attr-dict
    `:` qualified(type($buffer))
  }];
}

def QGemm_PlanLaunchOp : QGemm_PlanPartOp<"launch",
    [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Internal: one launch of a kernel";
  let description = [{
    The kernel covers the rows and columns of `domain`.
    The least result of `tiles` counts the blocks, each of `threads` threads; a
    `persistent` launch has no more than the SMs hold. A hand-written kernel has
    a `grid` and a `block` of three dimensions instead.
    An SM is to hold `blocks` of them at a time, and ptxas must leave registers for
    `min_blocks`; 0 leaves either open.
    A `dependent` kernel may start before the previous ends.
    With `when = array<i64: n, least, most>` it runs only if size `n` is in that
    range; `most` is optional. It then also needs each size to be a multiple of its
    entry in `multiples`, or if it is `ragged`, one of them not to be.
    An `unproven` launch runs only if all probes of the module pass, and a
    `portable` one only if not.
  }];
  let arguments = (ins SymbolRefAttr:$kernel,
      Variadic<AnyTypeOf<[QGemm_BufferType, QGemm_TensorMapType, I32]>>:$parameters,
      OptionalAttr<AffineMapAttr>:$domain, OptionalAttr<AffineMapAttr>:$tiles,
      OptionalAttr<AffineMapAttr>:$grid, OptionalAttr<DenseI64ArrayAttr>:$block,
      OptionalAttr<DenseI64ArrayAttr>:$when,
      DefaultValuedAttr<I64Attr, "0">:$threads,
      DefaultValuedAttr<I64Attr, "1">:$cluster,
      DefaultValuedAttr<I64Attr, "0">:$shared_bytes, UnitAttr:$persistent,
      UnitAttr:$dependent, UnitAttr:$unproven, UnitAttr:$portable,
      DefaultValuedAttr<ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<16>]>, "0">:$blocks,
      DefaultValuedAttr<ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<16>]>, "0">:$min_blocks,
      OptionalAttr<ConfinedAttr<DenseI64ArrayAttr,
          [DenseArrayStrictlyPositive<DenseI64ArrayAttr>]>>:$multiples,
      UnitAttr:$ragged);
  let builders = [
    OpBuilder<(ins "SymbolRefAttr":$kernel, "ValueRange":$parameters, "AffineMapAttr":$domain,
                   "AffineMapAttr":$tiles, "AffineMapAttr":$grid, "DenseI64ArrayAttr":$block,
                   "DenseI64ArrayAttr":$when), [{
      build($_builder, $_state, kernel, parameters, domain, tiles, grid, block, when, 0, 1, 0,
            false, false, false, false, 0, 0, DenseI64ArrayAttr());
    }]>
  ];
  let assemblyFormat = "$kernel `(` $parameters `)` attr-dict `:` type($parameters)";
  let hasVerifier = 1;
}

def QGemm_PlanProbeOp : QGemm_PlanPartOp<"probe"> {
  let summary = "Internal: makes its plan a test of a schedule";
  let description = [{
    Nobody calls such a plan. The runtime runs its `unproven` launches and its
    `portable` ones, and compares the results. `values` has, for each argument,
    the bits of the numbers that it is filled with.
  }];
  let arguments = (ins QGemm_ScheduleAttr:$schedule,
      TypedArrayAttrBase<DenseI64ArrayAttr, "arrays of i64">:$values);
  let assemblyFormat = "qualified($schedule) $values attr-dict";
}

#endif // QGEMM_DIALECT_PLANOPS_TD
