#ifndef QGEMM_DIALECT_INTERFACES_TD
#define QGEMM_DIALECT_INTERFACES_TD

include "qgemm/Dialect/Dialect.td"

def QGemm_MmaAtom : AttrInterface<"MmaAtom"> {
  let cppNamespace = "::mlir::qgemm";
  let description = [{
    A multiply instruction. It says where its operands and sums are kept and how
    they are laid out, and builds its own code. Passes ask these questions, and
    never which instruction it is. Side 0 is lhs and side 1 is rhs.
  }];
  let methods = [
    InterfaceMethod<"Its name in a schedule.", "Atom", "getKind">,
    InterfaceMethod<"Where it reads an operand.", "Storage", "getOperandStorage",
        (ins "unsigned":$side)>,
    InterfaceMethod<"Whether it also reads shared tiles of `element` that are transposed.",
        "bool", "readsTransposed", (ins "Type":$element)>,
    InterfaceMethod<"Where its sums are while it runs.", "Storage", "getSumStorage">,
    InterfaceMethod<"Whether it is ordinary arithmetic, on tiles in the layout of the sums.",
        "bool", "isElementwise">,
    InterfaceMethod<"Whether it applies block scales. An i8 is then two codes of E2M1.",
        "bool", "takesScales">,
    InterfaceMethod<"Whether two blocks of a cluster multiply together, each with half of rhs.",
        "bool", "pairsBlocks">,
    InterfaceMethod<"The rows and columns of its smallest result.", "Extents", "getUnit">,
    InterfaceMethod<"The elements of K in one instruction.", "int64_t", "getDepth",
        (ins "Type":$element)>,
    InterfaceMethod<"The most elements of K in a product's step.", "int64_t", "getMaxDepth",
        (ins "Type":$element)>,
    InterfaceMethod<"How many products it may sum before they are added in f32; 0 for any.",
        "int64_t", "getPromotionDepth", (ins "Type":$element)>,
    InterfaceMethod<"What it sums products of `element` in.", "Type", "getSumType",
        (ins "Type":$element)>,
    InterfaceMethod<"Whether it multiplies these element types.", "bool", "accepts",
        (ins "Type":$lhs, "Type":$rhs)>,
    InterfaceMethod<"Reports it if `chip` cannot multiply such elements with it.",
        "LogicalResult", "require", (ins "const Chip &":$chip, "Type":$element, "Location":$loc)>,
    InterfaceMethod<"The layout of its sums; null if the arrangement does not suit it.",
        "LayoutAttr", "getSumLayout", (ins "const Arrangement &":$plan)>,
    InterfaceMethod<"The layout of `depth` columns of an operand in registers, or null.",
        "LayoutAttr", "getOperandLayout",
        (ins "const Arrangement &":$plan, "unsigned":$side, "int64_t":$depth)>,
    InterfaceMethod<"The layout of `count` scales for each row of a side, or null.",
        "LayoutAttr", "getScaleLayout",
        (ins "const Arrangement &":$plan, "unsigned":$side, "int64_t":$count)>,
    InterfaceMethod<"The columns of tensor memory that hold `count` scales of each row.",
        "int64_t", "countScaleColumns", (ins "Extents":$shape, "int64_t":$count)>,
    InterfaceMethod<"Multiplies one thread's shares of two operands in registers.",
        "Value", "buildInstructions",
        (ins "ImplicitLocOpBuilder &":$b, "const MmaFragments &":$fragments)>,
    InterfaceMethod<"Lowers a kernel's `qgemm.mma.start` ops and all that goes with them.",
        "LogicalResult", "lowerAsync", (ins "Operation *":$kernel)>,
    InterfaceMethod<"Orders and unrolls a distributed K loop as its instructions prefer.",
        "void", "finishLoop", (ins "Operation *":$loop, "Extents":$shape)>,
  ];
  let extraClassDeclaration = [{
    /// Null unless the context's registry had `registerAtoms`.
    static MmaAtom get(MLIRContext *context, Atom kind);
    bool readsShared(unsigned side) const { return getOperandStorage(side) == Storage::Shared; }
    /// Whether it runs on its own while the warps go on.
    bool runsAlone() const { return readsShared(0) || readsShared(1); }
    /// Whether it takes tiles in registers that run along K, rather than across the sums.
    bool computesOperands() const {
      return !isElementwise() && (!readsShared(1) || takesScales());
    }
  }];
}

def QGemm_WorkDistribution : AttrInterface<"WorkDistribution"> {
  let cppNamespace = "::mlir::qgemm";
  let description = [{
    How the tiles of a `qgemm.for_tiles`, and the steps along K of each, are dealt
    out to the blocks of a launch.
  }];
  let methods = [
    InterfaceMethod<"What passes need to know of it.", "Dealing", "getDealing">,
    InterfaceMethod<"Whether a tile also knows its group's first row, count and number.",
        "bool", "hasGroups">,
    InterfaceMethod<"Checks that `loop` has the operands that it needs.", "LogicalResult",
        "verifyLoop", (ins "Operation *":$loop)>,
    InterfaceMethod<"Upper bounds on the rows of tiles, in the symbols of `loop`.",
        "SmallVector<AffineExpr, 2>", "boundTileRows", (ins "Operation *":$loop)>,
    InterfaceMethod<"What all roles' loops share, built where every thread passes; may be null.",
        "Value", "buildSetup", (ins "ImplicitLocOpBuilder &":$b, "Operation *":$loop)>,
    InterfaceMethod<[{
      Builds the control flow in which a block takes its share of `tiles` tiles of
      `steps` steps, and moves `b` into it. The grid may be larger unless it `isExact`.
    }], "Share", "buildShare",
        (ins "ImplicitLocOpBuilder &":$b, "Value":$tiles, "int64_t":$steps, "bool":$isExact)>,
    InterfaceMethod<"The same for `loop`. Returns the arguments of its body.",
        "SmallVector<Value>", "buildLoop",
        (ins "ImplicitLocOpBuilder &":$b, "Operation *":$loop, "Value":$setup)>,
  ];
}

#endif // QGEMM_DIALECT_INTERFACES_TD
