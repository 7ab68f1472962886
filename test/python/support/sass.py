"""Reads machine code, for what neither PTX nor the simulator can show."""

import re
from typing import NamedTuple

_LINE = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@!?\w+ )?([\w.]+) ?([^;]*?) ?;")
_LABEL = re.compile(r"^(\.L_\w+|\$?\w[\w$]*):$")
_WIDTHS = {"64": 2, "WIDE": 2, "128": 4}


def _list_registers(operand, count):
    found = re.search(r"\bR(\d+)", operand)
    return set(range(int(found[1]), int(found[1]) + count)) if found else set()


class Instruction(NamedTuple):
    is_conditional: bool
    opcode: str
    operands: list[str]

    def __str__(self):
        return f"{self.opcode} {', '.join(self.operands)}"

    def count_sums(self):
        """The registers of a wgmma's accumulator, and 0 for other instructions."""
        found = re.match(r"\wGMMA\.64x(\d+)", self.opcode)
        return int(found[1]) // 2 if found else 0

    def list_read(self):
        """The general registers that it may take a sum from."""
        if self.count_sums():
            first = next(i for i, each in enumerate(self.operands) if "gdesc" in each)
            return _list_registers(self.operands[first + 1], self.count_sums())
        count = max(_WIDTHS.get(modifier, 1) for modifier in self.opcode.split("."))
        sources = self.operands[1:] if self.list_written() else self.operands
        counts = [1 + (".64" in each) if "[" in each else count for each in sources]
        if "WIDE" in self.opcode:
            counts[:2] = 1, 1
        return set().union(*map(_list_registers, sources, counts))

    def list_written(self):
        """The numbers of the general registers that it writes."""
        if self.count_sums():
            return _list_registers(self.operands[0], self.count_sums())
        # A shuffle or a logic operation may write a predicate first.
        operands = [each for each in self.operands[:2] if not re.fullmatch(r"P[T\d]", each)]
        first = re.fullmatch(r"R(\d+)", operands[0]) if operands else None
        if not first or "SETP" in self.opcode or self.opcode.startswith(("R2P", "RET", "BAR")):
            return set()
        name, *modifiers = self.opcode.split(".")
        count = 2 if self.opcode == "CS2R" else max(_WIDTHS.get(m, 1) for m in [name, *modifiers])
        if name == "LDSM" and modifiers[-1].isdecimal():
            count = int(modifiers[-1])
        return set(range(int(first[1]), int(first[1]) + count))


def parse(listing):
    """The instructions in nvdisasm's output, and the position of each label."""
    instructions, labels = [], {}
    for line in listing.splitlines():
        if found := _LINE.search(line):
            operands = found[4].replace(".reuse", "").split(", ")
            instructions.append(Instruction(bool(found[2]), found[3], operands))
        elif found := _LABEL.match(line.strip()):
            labels[found[1]] = len(instructions)
    return instructions, labels


def _find_successors(position, instruction, labels):
    name = instruction.opcode.split(".")[0]
    ends = name in ("EXIT", "RET") or (name == "BRA" and len(instruction.operands) == 1)
    following = [] if ends and not instruction.is_conditional else [position + 1]
    if name == "BRA":
        following.append(labels[instruction.operands[-1].strip("`()")])
    return following


def _find_conflicts(listing, list_held, list_used):
    """The instructions that use a register which a running wgmma may still hold."""
    instructions, labels = parse(listing)
    # A state has the registers of each group that may be running, and last those of the open one.
    waiting = [
        (at, (frozenset(),)) for at, each in enumerate(instructions) if "GMMA" in each.opcode
    ]
    seen, found = set(), {}
    while waiting:
        position, groups = state = waiting.pop()
        if state in seen or position == len(instructions):
            continue
        seen.add(state)
        instruction = instructions[position]
        if "GMMA" in instruction.opcode:
            groups = (*groups[:-1], groups[-1] | list_held(instruction))
            if instruction.operands[-1] == "gsb0":
                groups = (*groups[-7:], frozenset())
        elif instruction.opcode == "WARPGROUP.DEPBAR.LE":
            groups = groups[-1 - int(instruction.operands[1], 16) :]
        elif any(list_used(instruction) & group for group in groups):
            found[position] = str(instruction)
        waiting += [(at, groups) for at in _find_successors(position, instruction, labels)]
    return [found[position] for position in sorted(found)]


def find_overwritten_operands(listing):
    """The instructions that write a register which a running wgmma may still have to read."""
    return _find_conflicts(
        listing, lambda mma: _list_registers(mma.operands[1], 4), Instruction.list_written
    )


def find_early_reads(listing):
    """The instructions that read a sum which a running wgmma may still have to write."""
    return _find_conflicts(listing, Instruction.list_written, Instruction.list_read)


def find_unread_sums(listing):
    """The registers that a wgmma writes, and that no path reads before they are written again."""
    instructions, labels = parse(listing)
    steps = [
        (each.list_read(), set() if each.is_conditional else each.list_written())
        for each in instructions
    ]
    following = [_find_successors(at, each, labels) for at, each in enumerate(instructions)]
    # The registers that may still be read, before each instruction and at the end.
    live, has_changed = [set() for _ in range(len(steps) + 1)], True
    while has_changed:
        has_changed = False
        for at, (read, written) in reversed(list(enumerate(steps))):
            now = read | (set().union(*(live[each] for each in following[at])) - written)
            has_changed |= now != live[at]
            live[at] = now
    return [
        f"R{register} of {each}"
        for at, each in enumerate(instructions)
        if each.count_sums()
        for register in sorted(each.list_written() - live[at + 1])
    ]
