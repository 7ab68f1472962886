// Reads and runs pieces of PTX.
#include "Program.h"

#include "Instructions.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

using namespace llvm;

namespace mlir::qgemm::sim {

namespace {
class Reader {
public:
  Reader(StringRef text, ArrayRef<Register> operands)
      : rest(text), operands(operands) {
    for (Register operand : operands)
      program.registerCount = std::max(program.registerCount, operand + 1);
  }

  Expected<Program> read();

private:
  void skipSpace();
  bool consume(StringRef token);
  StringRef readWord();
  /// Each of these returns false on a syntax error.
  bool readDeclaration();
  bool readRegister(SmallVectorImpl<Register> &registers);
  bool readRegisterList(SmallVectorImpl<Register> &registers);
  bool readOperand(Operand &operand);
  bool readOperands(SmallVectorImpl<Operand> &result);
  Error readStatement();
  std::optional<uint64_t> parseLiteral(StringRef word, bool isNegated) const;
  Error makeSyntaxError() const;

  StringRef rest;
  StringRef statementStart;
  StringRef opcode;
  ArrayRef<Register> operands;
  Program program;
  StringMap<Register> variables;
  StringMap<size_t> labels;
  SmallVector<std::pair<size_t, StringRef>> branches;
};
} // namespace

void Reader::skipSpace() {
  for (rest = rest.ltrim(); rest.starts_with("//") || rest.starts_with("/*");)
    if (!rest.consume_front("// simulator: "))
      rest = rest.split(rest[1] == '/' ? "\n" : "*/").second.ltrim();
}

bool Reader::consume(StringRef token) {
  skipSpace();
  return rest.consume_front(token);
}

StringRef Reader::readWord() {
  skipSpace();
  StringRef start = rest;
  while (!rest.empty()) {
    if (rest.starts_with("${"))
      rest = rest.split('}').second;
    else if (isAlnum(rest[0]) || StringRef("_.$%").contains(rest[0]))
      rest = rest.drop_front();
    else if (!rest.consume_front("::"))
      break;
  }
  return start.drop_back(rest.size());
}

bool Reader::readDeclaration() {
  do {
    StringRef name = readWord();
    while (name.starts_with("."))
      name = readWord();
    if (name.empty())
      return false;
    if (!consume("<")) {
      variables[name] = program.registerCount++;
      continue;
    }
    uint8_t count;
    if (readWord().getAsInteger(10, count) || !consume(">"))
      return false;
    for (unsigned i = 0; i < count; ++i)
      variables[(name + Twine(i)).str()] = program.registerCount++;
  } while (consume(","));
  return consume(";");
}

std::optional<uint64_t> Reader::parseLiteral(StringRef word,
                                             bool isNegated) const {
  uint64_t bits;
  bool isSingle = word.consume_front_insensitive("0f");
  if (isSingle || word.consume_front_insensitive("0d")) {
    if (word.getAsInteger(16, bits))
      return std::nullopt;
    return isNegated ? bits ^ (isSingle ? kF32 : kF64).getSignBit() : bits;
  }
  if (!word.rtrim('U').getAsInteger(0, bits))
    return isNegated ? -bits : bits;
  double value;
  if (word.getAsDouble(value))
    return std::nullopt;
  const FloatFormat &format = opcode.ends_with(".f64") ? kF64 : kF32;
  return format.encode(isNegated ? -value : value);
}

bool Reader::readRegister(SmallVectorImpl<Register> &registers) {
  bool isNegated = consume("-");
  StringRef word = readWord();
  if (word.empty() || (isNegated && !isDigit(word[0])))
    return false;
  if (auto variable = variables.find(word); variable != variables.end()) {
    registers.push_back(variable->second);
    return true;
  }
  if (word.consume_front("$")) {
    size_t index;
    word.consume_front("{");
    if (word.consumeInteger(10, index) || index >= operands.size())
      return false;
    registers.push_back(operands[index]);
    return true;
  }

  Register fresh = program.registerCount++;
  registers.push_back(fresh);
  if (word.consume_front("%")) {
    program.specialRegisters.emplace_back(fresh, findSpecialRegister(word));
    return bool(program.specialRegisters.back().second);
  }
  if (!isDigit(word[0]))
    return word == "_";
  std::optional<uint64_t> value = parseLiteral(word, isNegated);
  if (value)
    program.constants.emplace_back(fresh, *value);
  return value.has_value();
}

bool Reader::readRegisterList(SmallVectorImpl<Register> &registers) {
  bool isVector = consume("{");
  do {
    if (!readRegister(registers))
      return false;
  } while (consume(isVector ? "," : "|"));
  return !isVector || consume("}");
}

bool Reader::readOperand(Operand &operand) {
  if (!consume("["))
    return readRegisterList(operand.registers);
  if (!readRegister(operand.registers))
    return false;
  if (consume("+")) {
    if (!readRegister(operand.registers))
      return false;
    operand.offset = operand.registers.pop_back_val();
  }
  return (!consume(",") || readRegisterList(operand.registers)) && consume("]");
}

bool Reader::readOperands(SmallVectorImpl<Operand> &result) {
  if (consume(";") || rest.empty())
    return true;
  do {
    if (!readOperand(result.emplace_back()))
      return false;
  } while (consume(","));
  return consume(";") || rest.empty();
}

Error Reader::makeSyntaxError() const {
  return createStringError("the simulator cannot read the PTX statement '" +
                           statementStart.split(';').first.trim() + "'");
}

Error Reader::readStatement() {
  statementStart = rest;
  if (consume(".reg"))
    return readDeclaration() ? Error::success() : makeSyntaxError();

  Statement statement;
  if (consume("@")) {
    statement.isGuardNegated = consume("!");
    SmallVector<Register, 1> guard;
    if (!readRegister(guard))
      return makeSyntaxError();
    statement.guard = guard.front();
  }
  opcode = readWord();
  if (opcode.empty())
    return makeSyntaxError();
  if (consume(":")) {
    labels[opcode] = program.statements.size();
    return Error::success();
  }

  statement.opcode = opcode.str();
  if (opcode == "bra" || opcode == "bra.uni") {
    branches.emplace_back(program.statements.size(), readWord());
  } else {
    SmallVector<Operand> arguments;
    if (!readOperands(arguments))
      return makeSyntaxError();
    Expected<Semantics> semantics = decodeInstruction(opcode, arguments);
    if (!semantics)
      return semantics.takeError();
    statement.semantics = std::move(*semantics);
  }
  program.statements.push_back(std::move(statement));
  return Error::success();
}

Expected<Program> Reader::read() {
  for (skipSpace(); !rest.empty(); skipSpace())
    if (!consume("{") && !consume("}") && !consume(";"))
      if (Error error = readStatement())
        return error;
  for (auto [index, label] : branches) {
    auto target = labels.find(label);
    if (target == labels.end())
      return createStringError("inline PTX branches to the unknown label '" +
                               label + "'");
    program.statements[index].branchTarget = target->second;
  }
  return std::move(program);
}

Expected<Program> Program::parse(StringRef text, ArrayRef<Register> operands) {
  return Reader(text, operands).read();
}

void Program::run(Thread &thread, uint64_t *registers) const {
  for (auto [index, value] : constants)
    registers[index] = value;
  for (const auto &[index, read] : specialRegisters)
    registers[index] = read(thread);
  thread.registers = registers;
  for (size_t next = 0, end = statements.size(); next < end;) {
    const Statement &statement = statements[next++];
    if (statement.guard &&
        bool(registers[*statement.guard] & 1) == statement.isGuardNegated)
      continue;
    thread.instruction = statement.opcode;
    if (statement.semantics) {
      statement.semantics(thread, registers);
      continue;
    }
    if (statement.branchTarget < next)
      thread.countIteration();
    next = statement.branchTarget;
  }
  thread.instruction = {};
}

bool Program::carriesAccumulators() const {
  return statements.empty() || any_of(statements, [](const Statement &each) {
           return StringRef(each.opcode).starts_with("wgmma.");
         });
}

} // namespace mlir::qgemm::sim
