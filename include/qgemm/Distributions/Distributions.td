#ifndef QGEMM_DISTRIBUTIONS_DISTRIBUTIONS_TD
#define QGEMM_DISTRIBUTIONS_DISTRIBUTIONS_TD

include "qgemm/Dialect/Interfaces.td"

class QGemm_Distribution<string name, string mnemonic>
    : QGemm_Attr<name, mnemonic, [DeclareAttrInterfaceMethods<QGemm_WorkDistribution>]> {
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

// Deals out the tiles of one matrix. They are numbered down a `band` of rows before
// the next column, and `multicast` tiles in a row of that order form a cluster.
class QGemm_Dealer<string name, string mnemonic> : QGemm_Distribution<name, mnemonic> {
  dag order = (ins DefaultValuedParameter<"int64_t", "1">:$multicast,
                   DefaultValuedParameter<"int64_t", "1">:$band);
  let extraClassDefinition = [{
    bool $cppClass::hasGroups() const { return false; }
    LogicalResult $cppClass::verifyLoop(Operation *loop) const {
      return expectGroupOperands(loop, /*expected=*/false);
    }
    SmallVector<AffineExpr, 2> $cppClass::boundTileRows(Operation *loop) const {
      return {llvm::cast<ForTilesOp>(loop).countTiles()[0]};
    }
    Value $cppClass::buildSetup(ImplicitLocOpBuilder &, Operation *) const { return {}; }
    SmallVector<Value> $cppClass::buildLoop(ImplicitLocOpBuilder &b, Operation *loop, Value) const {
      return buildDenseLoop(b, llvm::cast<ForTilesOp>(loop));
    }
  }];
}

// Divides the rows into groups, whose tiles an `inner` distribution deals out.
class QGemm_Divider<string name, string mnemonic> : QGemm_Distribution<name, mnemonic> {
  let extraClassDefinition = [{
    bool $cppClass::hasGroups() const { return true; }
    Dealing $cppClass::getDealing() const { return getInner().getDealing(); }
    Share $cppClass::buildShare(ImplicitLocOpBuilder &b, Value tiles, int64_t steps,
                                bool isExact) const {
      return getInner().buildShare(b, tiles, steps, isExact);
    }
  }];
}

def QGemm_GridAttr : QGemm_Dealer<"Grid", "grid"> {
  let summary = "Internal: a block for each tile, or a cluster of `split` that share it";
  let parameters = !con(order, (ins DefaultValuedParameter<"int64_t", "1">:$split));
}

def QGemm_PersistentAttr : QGemm_Dealer<"Persistent", "persistent"> {
  let summary = "Internal: a block for each SM, which takes tile after tile";
  let parameters = order;
}

def QGemm_ColumnsAttr : QGemm_Dealer<"Columns", "columns"> {
  let summary = "Internal: `blocks` for each column of tiles, which take them in turn";
  let parameters = (ins "int64_t":$blocks, DefaultValuedParameter<"bool", "false">:$cluster);
}

def QGemm_StreamKAttr : QGemm_Dealer<"StreamK", "stream_k"> {
  let summary = "Internal: persistent blocks that share the last wave's tiles evenly";
  let description = [{
    Where the last wave of tiles would leave enough SMs idle, it and the wave before
    it are cut into equal ranges of steps, each at least `1 / sharers` of a tile. The
    kernel decides that from the real extents.
  }];
  let parameters = !con(order, (ins "int64_t":$sharers));
}

def QGemm_GroupedAttr : QGemm_Divider<"Grouped", "grouped"> {
  let summary = "Internal: tiles that each lie in one of the groups that data defines";
  let description = [{
    The loop's `groups` holds `entries` integers that `grouping` interprets. Tiles cover
    each group's rows up to a multiple of `padding`, and `inner` deals them out.
  }];
  let parameters = (ins "WorkDistribution":$inner, "GroupingAttr":$grouping,
      "int64_t":$groups, DefaultValuedParameter<"int64_t", "0">:$entries,
      DefaultValuedParameter<"int64_t", "1">:$padding);
}

def QGemm_SortedAttr : QGemm_Divider<"Sorted", "sorted"> {
  let summary = "Internal: tiles of rows that have the same index, wherever they lie";
  let description = [{
    The loop's `groups` holds an index below `groups` for each of at most `capacity`
    rows, which every block sorts. A group's first row is a position in that order.
    A window that depends on it takes each row as the first of a group of its own.
  }];
  let parameters = (ins "WorkDistribution":$inner, "int64_t":$groups, "int64_t":$capacity);
}

def QGemm_BatchedAttr : QGemm_Divider<"Batched", "batched"> {
  let summary = "Internal: tiles that each lie in one of several equal ranges of rows";
  let description = [{
    `shape` takes the loop's symbols, and gives the ranges and the rows of each.
  }];
  let parameters = (ins "WorkDistribution":$inner, "AffineMapAttr":$shape);
}

#endif // QGEMM_DISTRIBUTIONS_DISTRIBUTIONS_TD
