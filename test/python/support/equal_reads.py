"""Finds PTX that ptxas gets wrong: it may merge equal reads of a register across a wgmma."""

import itertools
import re

_STATEMENT = re.compile(r"^\s*(?:(\$\w+):|(@\S+ +)?([a-z][\w.:]*)\s*([^;\n]*);)", re.M)


def find_equal_reads(ptx):
    """The instructions that repeat an earlier read of a sum, which a wgmma has rewritten since."""
    found, fresh = [], itertools.count()
    # As ptxas sees them, a copy has the value of its source, and a wgmma changes no value.
    values, writers, readers = {}, {}, {}
    for position, match in enumerate(_STATEMENT.finditer(ptx)):
        label, predicate, opcode, text = match.groups()
        if label:
            values.clear()
        if label or opcode.startswith("pmevent"):
            readers.clear()
        elif opcode.startswith("wgmma.mma"):
            for register in re.findall(r"%\w+", text.partition("}")[0]):
                values[register] = register
                writers[register] = position
        elif text.startswith("%"):
            result, *operands = text.split(", ")
            sources = tuple(values.get(each, each) for each in operands)
            sums = tuple(writers[each] for each in sources if each in writers)
            if opcode.startswith("mov") and len(sources) == 1 and not predicate:
                values[result] = sources[0]
                continue
            earlier, value = readers.setdefault((opcode, sources), (sums, next(fresh)))
            values[result] = value
            if earlier != sums:
                found.append(" ".join(match[0].split()))
    return found
