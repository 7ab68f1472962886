#include "RowSlices.h"

#include "qgemm/Dialect/QuantOps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qgemm;

void qgemm::sinkRowSlices(MatmulOp op) {
  for (unsigned side : {0, 1}) {
    auto slice = op->getOperand(side).getDefiningOp<tensor::ExtractSliceOp>();
    if (!slice || op.getGroups() ||
        !slice.getSource().getDefiningOp<DequantizeOp>() ||
        slice.getSourceType().getRank() != 2 ||
        slice.getSourceType().isDynamicDim(1) ||
        slice.getStaticSizes()[1] != slice.getSourceType().getDimSize(1) ||
        slice.getStaticOffsets()[1] != 0 || slice.getStaticStrides()[1] != 1)
      continue;
    RankedTensorType type = op.getType();
    SmallVector<int64_t> shape(type.getShape());
    shape[side] = slice.getSourceType().getDimSize(0);
    op->setOperand(side, slice.getSource());
    op.getResult().setType(type.clone(shape));

    OpBuilder builder(op.getContext());
    builder.setInsertionPointAfter(op);
    SmallVector<OpOperand *> uses =
        llvm::to_vector(llvm::make_pointer_range(op->getUses()));
    SmallVector<OpFoldResult> offsets(2, builder.getIndexAttr(0)),
        strides(2, builder.getIndexAttr(1));
    SmallVector<OpFoldResult> sizes =
        tensor::getMixedSizes(builder, op.getLoc(), op);
    offsets[side] = slice.getMixedOffsets()[0];
    sizes[side] = slice.getMixedSizes()[0];
    strides[side] = slice.getMixedStrides()[0];
    Value part = tensor::ExtractSliceOp::create(builder, op.getLoc(), op,
                                                offsets, sizes, strides);
    if (part.getType() != type)
      part = tensor::CastOp::create(builder, op.getLoc(), type, part);
    for (OpOperand *use : uses)
      use->set(part);
  }
}
