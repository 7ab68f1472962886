#ifndef QGEMM_DIALECT_TYPES_TD
#define QGEMM_DIALECT_TYPES_TD

include "qgemm/Dialect/Dialect.td"

class QGemm_Type<string name, string typeMnemonic> : TypeDef<QGemm_Dialect, name> {
  let mnemonic = typeMnemonic;
}

def QGemm_BufferType : QGemm_Type<"Buffer", "buffer"> {
  let summary = "Internal: elements in global memory";
  let description = [{
    `!qgemm.buffer<f32, 16>` points to f32 elements and is aligned to 16 bytes.
    The ops that access a buffer say where its elements lie.
  }];
  let parameters = (ins "Type":$elementType, "int64_t":$alignment);
  let assemblyFormat = "`<` $elementType `,` $alignment `>`";
  let genVerifyDecl = 1;
}

def QGemm_SharedType : QGemm_Type<"Shared", "shared"> {
  let summary = "Internal: a tile in shared memory";
  let description = [{
    `!qgemm.shared<128x128xf8E4M3FN, run = 32>` is a matrix whose rows take 16,
    32, 64 or 128 bytes and are swizzled at that width. Longer rows are cut into
    panels of 128 bytes, which are kept one after the other.

    `run` only changes where rows are kept. In each group of `4 * run` rows, row
    `run * q + 2 * j + e` (with `q < 4` and `e < 2`) is kept in place
    `8 * j + 2 * q + e`. Used as the second operand of an MMA, such a tile gives
    each thread `run` neighbouring result columns. A run of 2 is the plain order.
    With a run of 1, row `2 * g + h` of each 16 is kept in place `8 * h + g`, which
    gives each thread two neighbours where the tile is an instruction's first operand.

    `!qgemm.shared<64x256xbf16, transposed>` has a row for each element of K. An
    MMA takes it as the operand of 256x64.

    A tile with rows of at least 128 bytes may be short, with 1, 2 or 4 rows.

    `!qgemm.shared<64x64xbf16, paired>` is one half of an MMA's second operand. The
    first half is in an even block of a cluster, and the second in the next block.

    `!qgemm.shared<128x128xf4E2M1FN>` is padded, as is a tile of FP6: each 16 codes
    are packed at the start of 16 bytes. Only the copy engine and an MMA reach it.

    `!qgemm.shared<128x8xf32, dense>` is read by threads, a column at a time. It
    is kept as panels 16 bytes wide, so that eight rows fall on different banks,
    or with `run = 1` column after column.
  }];
  let parameters = (ins "int64_t":$rows, "int64_t":$columns, "Type":$elementType,
                        "int64_t":$run, "bool":$dense, "bool":$transposed,
                        "bool":$paired);
  let skipDefaultBuilders = 1;
  let builders = [TypeBuilder<(ins "int64_t":$rows, "int64_t":$columns, "Type":$elementType,
      "int64_t":$run, "bool":$dense, CArg<"bool", "false">:$transposed,
      CArg<"bool", "false">:$paired), [{
    return $_get($_ctxt, rows, columns, elementType, run, dense, transposed, paired);
  }]>];
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kPlainRun = 2, kInterleavedRun = 1;
    /// The rows among which a run moves them.
    static int64_t getPeriod(int64_t run) { return run == kInterleavedRun ? 16 : 4 * run; }
    static constexpr int64_t kMaxDenseElements = 2048;
    /// Whether `qgemm.copy_elements` can fill a dense tile like this.
    static bool canBeDense(int64_t elements, Type element);
    /// Whether a swizzled tile can have so many rows, and rows of this length.
    static bool canHaveHeight(int64_t rows, int64_t run = kPlainRun) {
      return rows >= 1 && rows <= 256 && rows % getPeriod(run) == 0;
    }
    static bool canHaveRows(int64_t columns, Type element);
    /// Whether a panel has fewer rows than the swizzle's period.
    bool isShort() const { return !getDense() && getRows() < 8; }
    /// The blocks that hold the whole operand.
    int64_t countHolders() const { return getPaired() ? 2 : 1; }
    /// The bits of each code of a padded tile; 0 for other tiles.
    int64_t getPackedBits() const;
    int64_t getRowBytes() const;
    /// What the copy engine reads to fill `bytes` of the tile.
    int64_t countCopiedBytes(int64_t bytes) const;
    int64_t getBytes() const { return getRows() * getRowBytes(); }
    static constexpr int64_t kMaxPanelBytes = 128;
    static constexpr int64_t kMaxRowBytes = 2048;
    /// The bytes of a row that one panel holds.
    int64_t getPanelBytes() const { return std::min(getRowBytes(), kMaxPanelBytes); }
    int64_t countPanels() const { return getRowBytes() / getPanelBytes(); }
    /// Where a tile that is not dense keeps a byte of the row in place `row`.
    int64_t locate(int64_t row, int64_t byte) const;
  }];
}

def QGemm_TmemType : QGemm_Type<"Tmem", "tmem"> {
  let summary = "Internal: columns of tensor memory";
  let description = [{
    `!qgemm.tmem<256, f32>` is 256 columns of 32-bit elements, in all 128 rows.
  }];
  let parameters = (ins "int64_t":$columns, "Type":$elementType);
  let assemblyFormat = "`<` $columns `,` $elementType `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// The rows and columns that an SM has.
    static constexpr int64_t kRows = 128, kColumns = 512;
  }];
}

def QGemm_RingType : QGemm_Type<"Ring", "ring"> {
  let summary = "Internal: a queue of slots, each holding some shared tiles";
  let parameters = (ins ArrayRefParameter<"SharedType">:$tiles);
  let assemblyFormat = "`<` $tiles `>`";
}

def QGemm_TensorMapType : QGemm_Type<"TensorMap", "tensor_map"> {
  let summary = "Internal: the copy engine's description of a buffer";
}

#endif // QGEMM_DIALECT_TYPES_TD
