#include "qgemm/Dialect/Dialect.h"

#include "qgemm/Dialect/ExchangeOps.h"
#include "qgemm/Dialect/FoldOps.h"
#include "qgemm/Dialect/Interfaces.h"
#include "qgemm/Dialect/Types.h"

#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMTypes.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qgemm;

#include "qgemm/Dialect/Dialect.cpp.inc"

namespace {

/// Names the long attributes and types once, at the top of printed IR.
struct AliasInterface : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attr, raw_ostream &name) const override {
    if (!isa<LayoutAttr>(attr))
      return AliasResult::NoAlias;
    name << "layout";
    return AliasResult::FinalAlias;
  }

  AliasResult getAlias(Type type, raw_ostream &name) const override {
    if (isa<RingType>(type))
      name << "ring";
    else if (isFragment(type))
      name << "fragment";
    else
      return AliasResult::NoAlias;
    return AliasResult::FinalAlias;
  }

  /// The sums of an MMA. Each access to one of them would repeat all of their
  /// types, which is half of a lowered module's text.
  static bool isFragment(Type type) {
    constexpr size_t kLeastSums = 16;
    auto fields = dyn_cast<LLVM::LLVMStructType>(type);
    return fields && !fields.isIdentified() &&
           fields.getBody().size() >= kLeastSums &&
           llvm::all_equal(fields.getBody());
  }
};

/// Stamps bytecode, so that a later release can tell what it has to migrate.
struct VersionInterface : BytecodeDialectInterface {
  explicit VersionInterface(Dialect *dialect)
      : BytecodeDialectInterface(dialect) {}

  static constexpr uint64_t kVersion = 1;

  void writeVersion(DialectBytecodeWriter &writer) const override {
    writer.writeVarInt(kVersion);
  }

  std::unique_ptr<DialectVersion>
  readVersion(DialectBytecodeReader &reader) const override {
    uint64_t version = 0;
    if (failed(reader.readVarInt(version)))
      return nullptr;
    if (version > kVersion) {
      reader.emitError() << "expected version " << kVersion
                         << " of the qgemm dialect or an older one, but got "
                         << version;
      return nullptr;
    }
    return std::make_unique<DialectVersion>();
  }
};

} // namespace

void QGemmDialect::initialize() {
  addInterfaces<AliasInterface, VersionInterface>();
  registerTypes();
  registerGraphAttrs();
  registerQuantAttrs();
  registerTileAttrs();
  registerGraphOps();
  registerQuantOps();
  registerFusionOps();
  registerTileOps();
  registerAsyncOps();
  registerMemoryOps();
  addOperations<ArriveOp, BlockFoldOp, ExchangeOp, FoldYieldOp, LoadScalarOp,
                LookupOp, PrefetchRowsOp, SortedRowOp, TakenStartOp>();
  registerPlanOps();
}

Attribute QGemmDialect::parseAttribute(DialectAsmParser &parser,
                                       Type type) const {
  StringRef mnemonic = parser.getFullSymbolSpec().ltrim().take_while(
      [](char c) { return llvm::isAlnum(c) || c == '_'; });
  if (MmaAtom atom; mnemonic == "atom") {
    if (parser.parseKeyword("atom") || parser.parseLess() ||
        parseAtom(parser, atom) || parser.parseGreater())
      return {};
    if (!atom)
      parser.emitError(parser.getNameLoc(), "expected the name of an atom");
    return atom;
  }
  for (const AttrFamily &family : attrFamilies) {
    if (!llvm::is_contained(family.mnemonics, mnemonic))
      continue;
    Attribute attr;
    if (family.parse(parser, &mnemonic, type, attr).has_value())
      return attr;
    break;
  }
  parser.emitError(parser.getNameLoc())
      << "unknown attribute '#qgemm." << mnemonic << "'";
  return {};
}

void QGemmDialect::printAttribute(Attribute attr,
                                  DialectAsmPrinter &printer) const {
  if (auto atom = dyn_cast<MmaAtom>(attr))
    printer << "atom<" << stringifyAtom(atom.getKind()) << '>';
  for (const AttrFamily &family : attrFamilies)
    if (succeeded(family.print(attr, printer)))
      return;
}
