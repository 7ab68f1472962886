#ifndef QGEMM_DIALECT_DIALECT_TD
#define QGEMM_DIALECT_DIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def QGemm_Dialect : Dialect {
  let name = "qgemm";
  let cppNamespace = "::mlir::qgemm";
  let summary = "Quantized matrix multiplication, from whole tensors to threads";
  let description = [{
    Programs are written with the graph and quantization ops, next to
    `linalg`, `tensor`, `arith` and `math`. Ops that are marked internal belong
    to the lowering and may change between releases.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
  let useDefaultTypePrinterParser = 1;
  let extraClassDeclaration = [{
    Attribute parseAttribute(DialectAsmParser &parser, Type type) const override;
    void printAttribute(Attribute attr, DialectAsmPrinter &printer) const override;

    /// Each family of attributes is generated and compiled on its own, some in
    /// the libraries that extend the dialect.
    struct AttrFamily {
      SmallVector<StringRef> mnemonics;
      OptionalParseResult (*parse)(AsmParser &, StringRef *, Type, Attribute &);
      LogicalResult (*print)(Attribute, AsmPrinter &);
    };
    template <typename... Attrs>
    void addAttrFamily(decltype(AttrFamily::parse) parse,
                       decltype(AttrFamily::print) print) {
      addAttributes<Attrs...>();
      attrFamilies.push_back({{Attrs::getMnemonic()...}, parse, print});
    }

    /// `T` is an attribute without parameters that implements `MmaAtom`.
    template <typename T>
    void addAtom() {
      addAttributes<T>();
      atoms.push_back(T::get(getContext()));
    }
    ArrayRef<Attribute> getAtoms() const { return atoms; }

  private:
    SmallVector<AttrFamily, 0> attrFamilies;
    SmallVector<Attribute, 0> atoms;

    void registerAsyncOps();
    void registerFusionOps();
    void registerGraphAttrs();
    void registerGraphOps();
    void registerMemoryOps();
    void registerPlanOps();
    void registerQuantAttrs();
    void registerQuantOps();
    void registerTileAttrs();
    void registerTileOps();
    void registerTypes();
  }];
}

class QGemm_Op<string mnemonic, list<Trait> traits = []>
    : Op<QGemm_Dialect, mnemonic, traits>;

class QGemm_Attr<string name, string attrMnemonic, list<Trait> traits = []>
    : AttrDef<QGemm_Dialect, name, traits> {
  let mnemonic = attrMnemonic;
}

// Vectors are for hand-written kernels; see `verifyTensorsOrVectors`.
class QGemm_TensorOrVectorOf<list<Type> elements> : ShapedContainerType<elements,
    Or<[IsRankedTensorTypePred, IsFixedVectorOfAnyRankTypePred]>,
    "ranked tensor or vector", "::mlir::ShapedType">;

#endif // QGEMM_DIALECT_DIALECT_TD
