#ifndef QGEMM_DIALECT_TILEBASE_TD
#define QGEMM_DIALECT_TILEBASE_TD

include "mlir/Interfaces/SideEffectInterfaces.td"
include "qgemm/Dialect/Interfaces.td"
include "qgemm/Dialect/TileAttrs.td"
include "qgemm/Dialect/Types.td"

class QGemm_TileOf<list<Type> elements> : ShapedContainerType<elements,
    And<[IsRankedTensorTypePred, HasAnyRankOfPred<[2]>, HasStaticShapePred]>,
    "tile", "::mlir::RankedTensorType">;
def QGemm_Tile : QGemm_TileOf<[AnyFloat, AnySignlessIntegerOrIndex]>;

// What an MMA multiplies. A vector is one thread's share of a tile.
def QGemm_MmaOperand : AnyTypeOf<[QGemm_SharedType, QGemm_TileOf<[AnyFloat, I8]>,
                                  FixedVectorOfRankAndType<[1], [I32]>]>;
def QGemm_MmaScales : AnyTypeOf<[QGemm_TileOf<[I8]>, FixedVectorOfRankAndType<[1], [I32]>]>;

def QGemm_Accumulator : AnyTypeOf<[QGemm_TileOf<[F32, I32]>,
                                   FixedVectorOfRankAndType<[1], [F32, I32]>]>;

def QGemm_Step : ConfinedAttr<DenseI64ArrayAttr,
    [DenseArrayCount<2>, DenseArrayStrictlyPositive<DenseI64ArrayAttr>]>;

// An op that looks at a window of the launch's two-dimensional index space.
// Element (r, c) of its tile stands for the point (row + r * step[0],
// column + c * step[1]). The window starts at a multiple of its own extents.
// `map` takes such a point, and `limits` gives the extents of the space; both
// take `symbols`.
class QGemm_WindowOp<string mnemonic, list<Trait> traits = []>
    : QGemm_Op<mnemonic, traits> {
  dag window = (ins I32:$row, I32:$column, Variadic<I32>:$symbols,
                    AffineMapAttr:$map, AffineMapAttr:$limits);
  string windowFormat = [{
    `[` $row `,` $column `]` `(` $symbols `)` `at` $map `within` $limits
  }];
  let hasVerifier = 1;
}

#endif // QGEMM_DIALECT_TILEBASE_TD
