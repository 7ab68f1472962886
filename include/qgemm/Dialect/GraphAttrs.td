#ifndef QGEMM_DIALECT_GRAPHATTRS_TD
#define QGEMM_DIALECT_GRAPHATTRS_TD

include "mlir/IR/EnumAttr.td"
include "qgemm/Dialect/Dialect.td"

def QGemm_RoundingAttr : I32EnumAttr<"Rounding", "rounding direction", [
    I32EnumAttrCase<"NearestEven", 0, "nearest_even">,
    I32EnumAttrCase<"TowardZero", 1, "toward_zero">,
    I32EnumAttrCase<"Down", 2, "down">,
    I32EnumAttrCase<"Up", 3, "up">]> {
  let cppNamespace = "::mlir::qgemm";
}

def QGemm_CombinerAttr : I32EnumAttr<"Combiner", "associative operation", [
    I32EnumAttrCase<"Add", 0, "add">,
    I32EnumAttrCase<"Maximum", 1, "maximum">,
    I32EnumAttrCase<"Minimum", 2, "minimum">,
    I32EnumAttrCase<"MaxNum", 3, "maxnum">,
    I32EnumAttrCase<"MinNum", 4, "minnum">]> {
  let cppNamespace = "::mlir::qgemm";
}

def QGemm_GroupKind : I32EnumAttr<"GroupKind", "kind of grouping", [
    I32EnumAttrCase<"Offsets", 0, "offsets">,
    I32EnumAttrCase<"Counts", 1, "counts">,
    I32EnumAttrCase<"Masked", 2, "masked">,
    I32EnumAttrCase<"Indices", 3, "indices">]> {
  let cppNamespace = "::mlir::qgemm";
  let genSpecializedAttr = 0;
}

def QGemm_GroupingAttr : QGemm_Attr<"Grouping", "grouping"> {
  let summary = "How a tensor of integers assigns rows to E groups";
  let description = [{
    | Kind | Integers | Rows | Group `e` has |
    | --- | --- | --- | --- |
    | `offsets` | i32 `[E + 1]` | `[M]` | rows `o[e]` up to `o[e + 1]` |
    | `offsets` | i32 `[E]` | `[M]` | rows `o[e - 1]`, or 0, up to `o[e]` |
    | `counts` | i32 `[E]` | `[M]` | `n[e]` rows, from the previous group's end rounded up to `align` |
    | `masked` | i32 `[E]` | `[E, C]` | the first `n[e]` rows of slice `e` |
    | `indices` | i32 or i64 `[M, S]` | `[M, S]` | the rows whose index is `e` |

    E is static, from 1 to 1024, and so is S. A row that is in no group is
    zero, unless the function has `qgemm.skip_unused_rows`.

    An integer that is out of range, or an offset that decreases, never leads to
    an access out of bounds. Offsets and counts are clamped, a row with a bad
    index is in no group, and the call reports an error.

    ```mlir
    #qgemm.grouping<offsets>
    #qgemm.grouping<counts, align = 128>
    ```
  }];
  let parameters = (ins EnumParameter<QGemm_GroupKind>:$kind,
                        DefaultValuedParameter<"int64_t", "1">:$align);
  let assemblyFormat = "`<` $kind (`,` `align` `=` $align^)? `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kMaxGroups = 1024;
    /// The number of leading dimensions that count rows.
    unsigned getRowRank() const {
      return getKind() == GroupKind::Masked || getKind() == GroupKind::Indices ? 2 : 1;
    }
  }];
}

def QGemm_OrderAttr : QGemm_Attr<"Order", "order"> {
  let summary = "Storage order of a matrix, as a permutation of index digits";
  let description = [{
    Lists the digits of an element's offset, most significant first. The digit
    `row(extent, stride)` equals `(row / stride) % extent`, and `col` likewise.
    Each dimension has one digit of extent `?` that takes what is left; the
    dimension is padded to a multiple of that digit's stride.

    The stored matrix has the padded shape, transposed if the first digit is a
    `col`. Some orders have names:

    ```mlir
    #qgemm.order<transposed>   // [col(?, 1), row(?, 1)]
    #qgemm.order<tiled_128x4>  // [row(?, 128), col(?, 4), row(32, 1), row(4, 32), col(4, 1)]
    #qgemm.order<pairs_v1_4bit>  // [row(?, 1), col(?, 32), col(4, 2), col(2, 1), col(4, 8)]
    ```

    `pairs_v1_1bit`, `_2bit`, `_4bit` and `_8bit` are the orders of repacked
    weights. With P = 16 / bits they are
    `[row(?, 1), col(?, 8P), col(4, 2), col(2, 1), col(P, 8)]`: each lane of a
    tensor-core operand finds its elements in one 32-bit word, with neighbours
    16 bits apart. A name never changes its meaning; a new order gets a new
    version.
  }];
  let parameters = (ins ArrayRefParameter<"OrderDigit">:$digits);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// Row-major order with the columns padded to a multiple of `multiple`.
    static OrderAttr getPadded(MLIRContext *context, int64_t multiple);
    /// The multiple to which dimension `dim` is padded.
    int64_t getPadding(unsigned dim) const;
    bool isTransposed() const { return getDigits().front().dim == 1; }
    /// The stored shape of a matrix; dynamic extents stay dynamic.
    SmallVector<int64_t> getStoredShape(ArrayRef<int64_t> shape) const;
    /// The offset of the element at `index` in a matrix of `shape`.
    AffineExpr getOffset(ArrayRef<AffineExpr> index, ArrayRef<AffineExpr> shape) const;
  }];
}

#endif // QGEMM_DIALECT_GRAPHATTRS_TD
