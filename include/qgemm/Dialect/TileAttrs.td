#ifndef QGEMM_DIALECT_TILEATTRS_TD
#define QGEMM_DIALECT_TILEATTRS_TD

include "mlir/IR/EnumAttr.td"
include "qgemm/Dialect/Dialect.td"

def QGemm_AtomAttr : I32EnumAttr<"Atom", "multiply instruction", [
    I32EnumAttrCase<"Fma", 0, "fma">,
    I32EnumAttrCase<"Wgmma", 1, "wgmma">,
    I32EnumAttrCase<"WgmmaSwapped", 2, "wgmma_swapped">,
    I32EnumAttrCase<"MmaSync", 3, "mma_sync">,
    I32EnumAttrCase<"Dp4a", 4, "dp4a">,
    I32EnumAttrCase<"Wmma", 5, "wmma">,
    I32EnumAttrCase<"MmaSyncScaled", 6, "mma_sync_scaled">,
    I32EnumAttrCase<"Tcgen05", 7, "tcgen05">,
    I32EnumAttrCase<"Tcgen05Scaled", 8, "tcgen05_scaled">,
    I32EnumAttrCase<"WgmmaTransposed", 9, "wgmma_transposed">]> {
  let cppNamespace = "::mlir::qgemm";
}

def QGemm_FillerAttr : I32EnumAttr<"Filler", "way to fill a ring", [
    I32EnumAttrCase<"Engine", 0, "engine">,
    I32EnumAttrCase<"Async", 1, "async">,
    I32EnumAttrCase<"Registers", 2, "registers">]> {
  let cppNamespace = "::mlir::qgemm";
}

def QGemm_ScopeAttr : I32EnumAttr<"Scope", "those who combine their values", [
    I32EnumAttrCase<"Warps", 0, "warps">,
    I32EnumAttrCase<"Cluster", 1, "cluster">,
    I32EnumAttrCase<"Grid", 2, "grid">]> {
  let cppNamespace = "::mlir::qgemm";
}

def QGemm_RoleAttr : I32EnumAttr<"Role", "role of a buffer", [
    I32EnumAttrCase<"Argument", 0, "argument">,
    I32EnumAttrCase<"Result", 1, "result">,
    I32EnumAttrCase<"Workspace", 2, "workspace">]> {
  let cppNamespace = "::mlir::qgemm";
}

def QGemm_LayoutAttr : QGemm_Attr<"Layout", "layout"> {
  let summary = "Internal: which thread holds which element of a tile";
  let description = [{
    The encoding of a tile's tensor type. The row and the column are each a
    mixed-radix number, most significant digit first. `lane(extent, stride)`
    equals `(lane / stride) % extent`, and `warp` likewise. A thread holds every
    value of the `reg(extent)` digits, in row-major order. Threads that differ
    only in digits that appear nowhere hold copies.

    ```mlir
    #qgemm.layout<[warp(8, 1), reg(2), lane(8, 4)], [lane(4, 1), reg(32)]>
    ```
  }];
  let parameters = (ins ArrayRefParameter<"LayoutDigit">:$rows,
                        ArrayRefParameter<"LayoutDigit">:$columns);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// Drops digits of extent 1 and merges neighbouring register digits. Null if
    /// the digits are no valid layout.
    static LayoutAttr getSimplified(MLIRContext *context,
        ArrayRef<LayoutDigit> rows, ArrayRef<LayoutDigit> columns);
    /// Spreads a tile over `warps` so that each thread holds `run` neighbouring
    /// columns, and neighbouring lanes hold neighbouring runs.
    static LayoutAttr getCoalesced(MLIRContext *context, ArrayRef<int64_t> shape,
                                   int64_t warps, int64_t run);

    ArrayRef<LayoutDigit> getDigits(unsigned dim) const {
      return dim == 0 ? getRows() : getColumns();
    }
    Extents getShape() const;
    /// The coordinates of each register, relative to the thread's first.
    SmallVector<Extents> getRegisterOffsets() const;
    /// How many neighbouring columns one thread holds.
    int64_t getRun() const;
    /// The layout with one element per `block`, which every thread that holds a
    /// part of the block has. Null if the block does not split the digits.
    LayoutAttr coarsen(Extents block) const;
    /// The bits of the lane or warp number that the layout depends on.
    int64_t getUsedBits(Owner owner) const;
  }];
}

def QGemm_ScheduleAttr : QGemm_Attr<"Schedule", "schedule"> {
  let summary = "How one launch divides its work";
  let description = [{
    Give it as the attribute `qgemm.schedule` of a `qgemm.matmul`, or of a
    function. There it holds for the launches with a matmul, or for all if there
    are none. The compiler chooses the fields left out.
    `docs/reference/schedules.md` describes the fields.

    ```mlir
    #qgemm.schedule<rows = 128, columns = 128, stages = 4, cluster = 2>
    ```
  }];
  let parameters = (ins OptionalParameter<"std::optional<Atom>">:$atom,
      OptionalParameter<"int64_t">:$rows, OptionalParameter<"int64_t">:$columns,
      OptionalParameter<"int64_t">:$parts, OptionalParameter<"int64_t">:$strips,
      OptionalParameter<"int64_t">:$warps,
      OptionalParameter<"int64_t">:$run, OptionalParameter<"int64_t">:$stages,
      OptionalParameter<"int64_t">:$cluster, OptionalParameter<"int64_t">:$band,
      OptionalParameter<"int64_t">:$depth, OptionalParameter<"int64_t">:$depth_run,
      OptionalParameter<"int64_t">:$split, OptionalParameter<"int64_t">:$teams,
      OptionalParameter<"int64_t">:$blocks,
      OptionalParameter<"int64_t">:$horizon, OptionalParameter<"int64_t">:$turns,
      OptionalParameter<"int64_t">:$stream, OptionalParameter<"int64_t">:$stores);
  let builders = [AttrBuilder<(ins "std::optional<Atom>":$atom), [{
    return $_get($_ctxt, atom, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
  }]>];
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    static constexpr StringLiteral kAttrName = "qgemm.schedule";
    /// The schedule attached to `op`, or null.
    static ScheduleAttr of(Operation *op);
    /// The blocks that share one tile's K loop.
    int64_t countSplits() const { return std::max<int64_t>(getSplit(), 1); }
    /// The sets of a block's warps that share the steps along K.
    int64_t countTeams() const { return std::max<int64_t>(getTeams(), 1); }
    /// The shape of one part of the tile.
    Extents getPartShape() const { return {getRows(), getColumns() / getParts()}; }
  }];
}

#endif // QGEMM_DIALECT_TILEATTRS_TD
