"""Random edits of MLIR in its generic form, where every op spells out its operands' types."""

import random
import re
from collections.abc import Callable

Lines = list[str]

VALUE = re.compile(r"%[\w$.-]+(?:#\d+)?")
OP = re.compile(r'\s*(?:(%\w+)(?::(\d+))? = )?"([\w.]+)"\(([^)]*)\)')
NUMBER = re.compile(r"(?<![\w%#!^.@])-?\d+(?![\d.])|(?<=\dx)\d+(?=x)|(?<=\dx)\?|(?<=<)\?")
ELEMENT = re.compile(
    r"(?:(?<=[\d?]x)|(?<![\w%@.])(?<!array<))(?:[su]?i\d+|b?f\d+(?:E\w+)?|index)\b"
)
SHAPED = re.compile(r"\b(?:tensor|vector)<[^<>]*>|!qgemm\.(?:shared|buffer|tmem)<[^<>]*>")
ALIAS = re.compile(r"(?<=[ <(,])[#!](?:map|layout|ring)\d*\b")
ATTRIBUTE = re.compile(
    r"(?<=[{< ])[\w.]+(?: = (?:[^,<>{}()\[\]]|<[^<>]*>|\[[^\]]*\])+)?(?:, |(?=[}>]))"
)
SCHEDULE = re.compile(r"#qgemm\.schedule<([^>]*)>")
DEALER = re.compile(r"#qgemm\.(?:grid|persistent|stream_k)<[^<>]*>")
DECIDED = re.compile(r"qgemm\.decisions = \{(?:[^{}]|\{[^{}]*\})*\}")

NUMBERS = [0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 16, 24, 32, 64, 96, 128, 256, 1024, 4096, 65536, -1]
NUMBERS += [2**31 - 1, 2**31, 2**32, 2**40, 2**62, 2**63 - 1, -(2**63)]
ELEMENTS = ["i1", "i4", "i8", "i8", "ui8", "si8", "i16", "i32", "i64", "i128", "index", "f4E2M1FN"]
ELEMENTS += ["f8E4M3FN", "f8E5M2", "f8E8M0FNU", "f16", "bf16", "f32", "f32", "f64"]
ATOMS = ["fma", "wgmma", "wgmma_swapped", "mma_sync", "dp4a", "wmma", "mma_sync_scaled", "tcgen05"]
ATOMS += ["tcgen05_scaled", "wgmma_transposed"]
FIELDS = ["rows", "columns", "parts", "strips", "warps", "run", "stages", "cluster", "band"]
FIELDS += ["depth", "depth_run", "split", "teams", "blocks", "horizon", "turns", "stream", "stores"]
DECISIONS = {
    "tile": ["rows", "columns", "parts", "depth", "warps", "teams"],
    "mma": ["run", "depth_run", "piece", "stage_operands", "late_operands"],
    "pipeline": ["stages", "horizon", "prefetch", "batch_scales", "early_epilogue_loads"],
    "distribution": ["blocks", "min_blocks", "open_bound"],
    "epilogue": ["strips", "turns", "stores"],
}
DECISIONS["pipeline"] += ["copy_warps", "early_bytes", "evict_first", "fetch"]
FLAGS = [
    "multicast",
    "overwrite",
    "awaited",
    "peeked",
    "synchronized",
    "per_block",
    "once",
    "strict",
    "unproven",
    "portable",
]
FLAGS += [f"{name} = 1 : i64" for name in ("side", "panel", "from", "repeat", "multiple")]
FLAGS += ["promote = 32 : i64", "column = 480 : i64", "registers = array<i64: 232, 40, 40>"]
FLAGS += ["filler = 1 : i32", "filler = 2 : i32"]
# Words that can stand for each other.
FAMILIES = [
    ["floordiv", "ceildiv", "mod", "*", "+"],
    ["d0", "d1", "s0", "s1"],
    ["lane", "warp"],
    ["row", "col"],
    ["true", "false"],
    ["offsets", "counts", "masked", "indices"],
    [f"atom<{name}>" for name in ATOMS],
    [f"scope = {number}" for number in range(3)],
    [f"qgemm.{name}" for name in ("barrier", "proxy_fence", "await_predecessor")],
    [f"qgemm.ring.{name}" for name in ("acquire", "commit", "drain", "wait")],
    [f"arith.{name}" for name in ("addi", "muli", "divsi", "remui", "shli", "maxsi")],
    [f"arith.{name}" for name in ("addf", "mulf", "divf", "remf", "maximumf")],
]


def pick_line(rng: random.Random, lines: Lines, pattern: re.Pattern[str]) -> int:
    """A matching line. Every kind of op is as likely, or arithmetic would drown the rest."""
    kinds: dict[str, list[int]] = {}
    ours = [number for number, line in enumerate(lines) if '"qgemm.' in line]
    for numbers in ([ours] if rng.random() < 0.6 else []) + [list(range(len(lines)))]:
        for number in rng.sample(numbers, min(len(numbers), 300)):
            op = OP.match(lines[number])
            kind = op[3] if op else lines[number].lstrip()[:4]
            kinds.setdefault("arith" if kind.startswith("arith") else kind, []).append(number)
        for alike in rng.sample(list(kinds.values()), len(kinds)):
            for number in alike:
                if pattern.search(lines[number]):
                    return number
    raise IndexError


def substitute(
    rng: random.Random, lines: Lines, pattern: re.Pattern[str], change: Callable[[str], str]
) -> None:
    """Changes one match, or all like it in its line."""
    number = pick_line(rng, lines, pattern)
    line = lines[number]
    match = rng.choice(list(pattern.finditer(line)))
    new = change(match[0])
    if rng.random() < 0.25:
        lines[number] = pattern.sub(lambda m: new if m[0] == match[0] else m[0], line)
    else:
        lines[number] = line[: match.start()] + new + line[match.end() :]


def other_number(rng: random.Random, text: str) -> str:
    old = 16 if text == "?" else int(text)
    return str(rng.choice([old * 2, old // 2, old + 1, old - 1, *rng.sample(NUMBERS, 4)]))


def other_type(rng: random.Random, text: str) -> str:
    """`text` with another element type, extent, rank or layout."""
    edited = [text]
    choice = rng.random()
    if choice < 0.45 or not NUMBER.search(text):
        substitute(rng, edited, ELEMENT, lambda _: rng.choice(ELEMENTS))
    elif choice < 0.85:
        substitute(rng, edited, NUMBER, lambda n: rng.choice([other_number(rng, n)] * 7 + ["?"]))
    else:
        old, new = rng.choice([("<", "<1x"), (r"<[\d?]+x", "<"), (r", #\w+", "")])
        return re.sub(old, new, text, count=1)
    return edited[0]


def split_list(text: str) -> list[str]:
    parts, depth = [""], 0
    for character in text:
        depth += (character in "<([") - (character in ">)]")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


class Op:
    """The lines of one op, regions included."""

    def __init__(self, lines: Lines, first: int):
        match = OP.match(lines[first])
        if not match:
            raise IndexError
        self.first, self.end = first, first + 1
        self.indent = lines[first][: len(lines[first]) - len(lines[first].lstrip())]
        if lines[first].endswith("({"):
            while not lines[self.end].startswith(self.indent + "})"):
                self.end += 1
            self.end += 1
        self.result = match[1]
        self.operands = VALUE.findall(match[4])
        self.head, _, signature = lines[self.end - 1].rpartition(" : (")
        inputs, _, outputs = signature.partition(") -> ")
        self.inputs, self.outputs = split_list(inputs), split_list(outputs.strip("()"))

    def signature(self) -> str:
        return f" : ({', '.join(self.inputs)}) -> ({', '.join(self.outputs)})"

    def write(self, lines: Lines) -> None:
        lines[self.end - 1] = self.head + self.signature()
        operands = f'"({", ".join(self.operands)})'
        lines[self.first] = re.sub(r'"\([^)]*\)', operands, lines[self.first], count=1)


def pick_op(rng: random.Random, lines: Lines) -> Op:
    return Op(lines, pick_line(rng, lines, re.compile(r'^ +(%\S+ = )?"(?!\w+\.(yield|return))')))


def opaque(result: str, types: list[str]) -> str:
    """An op that defines values of any types, and tells nothing about them."""
    count = f":{len(types)}" if len(types) > 1 else ""
    return f'{result}{count} = "builtin.unrealized_conversion_cast"() : () -> ({", ".join(types)})'


def change_number(rng: random.Random, lines: Lines) -> None:
    attributes = re.compile(f"(?:{NUMBER.pattern})(?=.* : \\(|.*\\(\\{{$)")
    substitute(rng, lines, attributes, lambda text: other_number(rng, text))


def change_alias(rng: random.Random, lines: Lines) -> None:
    """Edits a map, a layout or a ring for all its users, or lets one user take another."""
    aliases = [number for number, line in enumerate(lines) if line.startswith(("#", "!"))]
    if rng.random() < 0.3:
        names = [lines[number].split()[0] for number in aliases]
        substitute(rng, lines, ALIAS, lambda a: rng.choice([n for n in names if n[:4] == a[:4]]))
        return
    number = rng.choice(aliases)
    edited = [lines[number]]
    if rng.random() < 0.6:
        substitute(rng, edited, NUMBER, lambda text: other_number(rng, text))
    else:
        change_word(rng, edited)
    lines[number] = edited[0]


def change_layout(rng: random.Random, lines: Lines) -> None:
    """Gives elements to other threads, and keeps the tile's shape."""
    number = pick_line(rng, lines, re.compile(r"#qgemm\.layout"))
    dimension = rng.choice(re.findall(r"\[([^\]]+)\]", lines[number]))
    digits = split_list(dimension)
    if rng.random() < 0.5:
        rng.shuffle(digits)
    else:
        at = rng.randrange(len(digits))
        digits[at] = re.sub(r"\w+\((\d+).*", r"reg(\1)", digits[at])
    lines[number] = lines[number].replace(dimension, ", ".join(digits), 1)


def scale_extent(rng: random.Random, lines: Lines) -> None:
    """Changes a number wherever it stands, which keeps shapes, maps and schedules in step."""
    old = rng.choice(NUMBER.findall(lines[pick_line(rng, lines, NUMBER)]))
    new = other_number(rng, old)
    lines[:] = [
        NUMBER.sub(lambda m: new if m[0] == old else m[0], line) if old in line else line
        for line in lines
    ]


def change_word(rng: random.Random, lines: Lines) -> None:
    text = "\n".join(lines)
    family = rng.choice([words for words in FAMILIES if any(word in text for word in words)])
    pattern = re.compile(
        rf"(?<![\w.])(?:{'|'.join(map(re.escape, family))})(?![\w.])(?!.*\) -> \(.*\)>)"
    )
    substitute(rng, lines, pattern, lambda _: rng.choice(family))


def change_schedule(rng: random.Random, lines: Lines) -> None:
    def change(text: str) -> str:
        fields = dict(re.findall(r"(\w+) = (\w+)", text))
        for name in rng.sample(FIELDS + ["atom"] * 3, rng.choice([1, 1, 2, 3])):
            most = 11 if name in ("rows", "columns", "depth") else 4
            number = rng.choice([1, 1, 1, 1, 3]) << rng.randrange(most)
            fields[name] = rng.choice(ATOMS) if name == "atom" else str(number)
        return f"#qgemm.schedule<{', '.join(f'{k} = {v}' for k, v in fields.items())}>"

    if any("#qgemm.schedule" in line for line in lines):
        substitute(rng, lines, SCHEDULE, change)
        lines[:] = [re.sub(r"built_for = array<.*?>, ", "", line) for line in lines]
    else:
        op = Op(lines, pick_line(rng, lines, re.compile(r'"func\.func"')))
        op.head = f"{op.indent}}}) {{qgemm.schedule = {change('')}}}"
        op.write(lines)


def change_distribution(rng: random.Random, lines: Lines) -> None:
    """Deals out the tiles of one loop, or of all, in another way."""
    multicast, sharers = rng.choice([1, 1, 2, 4]), rng.randint(1, 8)
    order = f"multicast = {multicast}, band = {multicast << rng.randrange(4)}"
    choices = [f"grid<{order}>", f"grid<split = {sharers}>", f"persistent<{order}>"]
    new = "#qgemm." + rng.choice([*choices, f"stream_k<{order}, sharers = {sharers}>"])
    substitute(rng, lines, DEALER, lambda _: new)
    if rng.random() < 0.7:
        lines[:] = [DEALER.sub(new, line) for line in lines]


def change_decision(rng: random.Random, lines: Lines) -> None:
    """Sets one decision of a fusion or a kernel, which may be one that was already taken."""
    number = pick_line(rng, lines, re.compile(r"qgemm\.(?:decisions|warps) = "))
    part = rng.choice(list(DECISIONS))
    name, value = rng.choice(DECISIONS[part]), rng.choice([0, 1, 1, 2, 2, 3, 4, 8, 32, 256])
    line = lines[number]
    if not DECIDED.search(line):
        line = line.replace("qgemm.warps = ", "qgemm.decisions = {}, qgemm.warps = ")
    if f"{part} = {{" not in line:
        line = line.replace("qgemm.decisions = {", f"qgemm.decisions = {{{part} = {{}}, ")
    line = DECIDED.sub(lambda m: re.sub(rf"\b{name} = \d+( : i64)?(, )?", "", m[0]), line)
    lines[number] = line.replace(f"{part} = {{", f"{part} = {{{name} = {value}, ").replace(
        ", }", "}"
    )


def change_teams(rng: random.Random, lines: Lines) -> None:
    number = pick_line(rng, lines, re.compile(r"qgemm\.warps = "))
    line = re.sub(r"qgemm\.teams = \d+( : i64)?, ", "", lines[number])
    teams = f"qgemm.teams = {rng.choice([1, 2, 4, 8])}"
    lines[number] = line.replace("qgemm.warps = ", f"{teams}, qgemm.warps = ")


def change_role(rng: random.Random, lines: Lines) -> None:
    """Marks an op for a role, which the kernel need not have."""
    op = pick_op(rng, lines)
    op.head = re.sub(r" \{qgemm\.role = [^{}]*\}$", "", op.head)
    op.head += f" {{qgemm.role = {rng.choice([0, 1, 1, 2, 6])}}}"
    op.write(lines)


def drop_attribute(rng: random.Random, lines: Lines) -> None:
    substitute(rng, lines, ATTRIBUTE, lambda _: "")
    lines[:] = [line.replace(", }", "}").replace(", >", ">") for line in lines]


def add_attribute(rng: random.Random, lines: Lines) -> None:
    number = pick_line(rng, lines, re.compile(r'"qgemm\..*\) <\{'))
    lines[number] = lines[number].replace(") <{", f") <{{{rng.choice(FLAGS)}, ", 1)


def change_type(rng: random.Random, lines: Lines) -> None:
    """Changes a type, an extent or an element type everywhere, so that the IR stays consistent."""
    pattern = rng.choice([SHAPED, SHAPED, ELEMENT, re.compile(r"(?<=[<x])\d+(?=x)")])
    old = rng.choice(pattern.findall(lines[pick_line(rng, lines, pattern)]))
    new = other_number(rng, old) if old.isdigit() else other_type(rng, old)
    lines[:] = [
        pattern.sub(lambda m: new if m[0] == old else m[0], line) if old in line else line
        for line in lines
    ]


def change_op_types(rng: random.Random, lines: Lines) -> None:
    """Gives one op operands or results of another type, and casts between the two."""
    op = pick_op(rng, lines)
    old = rng.choice(op.inputs + op.outputs)
    new = other_type(rng, old)
    before, after = [], []
    for number, type_ in enumerate(op.inputs):
        if type_ == old and rng.random() < 0.9:
            op.operands[number], op.inputs[number] = f"%in{len(lines)}_{number}", new
            before.append(op.indent + opaque(op.operands[number], [new]))
    if old in op.outputs:
        after.append(op.indent + opaque(op.result, op.outputs))
        op.outputs = [new if type_ == old else type_ for type_ in op.outputs]
    op.write(lines)
    if after:
        lines[op.first] = lines[op.first].replace(op.result, f"%out{len(lines)}", 1)
    lines[op.first : op.end] = before + lines[op.first : op.end] + after


def change_operand(rng: random.Random, lines: Lines) -> None:
    op = pick_op(rng, lines)
    number = rng.randrange(len(op.operands) or 1)
    others = []
    for near in range(max(op.first - 40, 0), op.first):
        if OP.match(lines[near]) and op.inputs[number] in lines[near]:
            other = Op(lines, near)
            pairs = [*zip(other.operands, other.inputs, strict=False)]
            pairs += [(other.result, other.outputs[0])] if len(other.outputs) == 1 else []
            others += [value for value, type_ in pairs if type_ == op.inputs[number]]
    op.operands[number] = rng.choice(others)
    op.write(lines)


def drop_op(rng: random.Random, lines: Lines) -> None:
    op = pick_op(rng, lines)
    stand_in = [op.indent + opaque(op.result, op.outputs)] if op.result else []
    if len(op.outputs) == 1 and rng.random() < 0.5:
        stand_in = [f'{op.indent}{op.result} = "ub.poison"() : () -> {op.outputs[0]}']
    lines[op.first : op.end] = stand_in


def empty_region(rng: random.Random, lines: Lines) -> None:
    """Keeps only the start of an op's first block, and its last op."""
    op = Op(lines, pick_line(rng, lines, re.compile(r"\(\{$")))
    inner = [n for n in range(op.first, op.end) if re.match(op.indent + '  [%"]', lines[n])]
    end = rng.choice([inner[-1], op.end - 1])
    del lines[rng.choice([inner[0], rng.choice(inner)]) : end]


def place(rng: random.Random, lines: Lines, near: int, text: Lines) -> None:
    """Puts `text` before an op, which may be in another region."""
    reach = rng.choice([2, 8, 60])
    span = range(max(near - reach, 0), min(near + reach, len(lines)))
    at = rng.choice([number for number in span if OP.match(lines[number])])
    lines[at:at] = text


def double_op(rng: random.Random, lines: Lines) -> None:
    op = pick_op(rng, lines)
    copy = lines[op.first : op.end]
    if op.result:
        copy[0] = copy[0].replace(op.result, f"%copy{len(lines)}", 1)
    if rng.random() < 0.5:
        copy[0] = copy[0].replace('sym_name = "', 'sym_name = "copy_')
        lines[op.end : op.end] = copy
    else:
        place(rng, lines, op.end, copy)


def move_op(rng: random.Random, lines: Lines) -> None:
    op = pick_op(rng, lines)
    text = lines[op.first : op.end]
    del lines[op.first : op.end]
    place(rng, lines, op.first, text)


def nest_op(rng: random.Random, lines: Lines) -> None:
    """Wraps an op in a region of its own."""
    op = pick_op(rng, lines)
    inner = lines[op.first : op.end]
    values = [f"%inner{len(lines)}#{number}" for number in range(len(op.outputs))]
    if op.result:
        inner[0] = inner[0].replace(op.result, f"%inner{len(lines)}", 1)
    types = ", ".join(op.outputs)
    results = f"{op.result}:{len(values)} = " if values else ""
    lines[op.first : op.end] = [
        f'{op.indent}{results}"scf.execute_region"() ({{',
        *("  " + line for line in inner),
        f'{op.indent}  "scf.yield"({", ".join(values)}) : ({types}) -> ()',
        f"{op.indent}}}) : () -> ({types})",
    ]


MUTATIONS = [change_number] * 4 + [change_alias, change_schedule, change_type, drop_op] * 3
MUTATIONS += [change_op_types, change_operand, double_op, move_op, drop_attribute] * 2
MUTATIONS += [change_layout, scale_extent, change_decision, change_distribution] * 2
MUTATIONS += [change_word, add_attribute, empty_region, nest_op, change_teams, change_role]


def graft(rng: random.Random, text: str, donor: str) -> str:
    """`text` with one more op, which comes from `donor` and so perhaps from another level."""
    lines, others = text.splitlines(), donor.splitlines()
    aliases = dict(line.split(" = ", 1) for line in others if line.startswith(("#", "!")))
    try:
        op = Op(others, pick_line(rng, others, re.compile(r'"(qgemm|tensor)\..*[^{]$')))
        op.operands = [f"%given{len(lines)}_{number}" for number in range(len(op.inputs))]
        op.write(others)
        grafted = [opaque(v, [t]) for v, t in zip(op.operands, op.inputs, strict=True)]
        grafted.append(re.sub(r"^ *%\w+", f"%graft{len(lines)}", others[op.first]))
        at = pick_op(rng, lines)
    except IndexError:
        return text
    lines[at.first : at.first] = [
        at.indent + ALIAS.sub(lambda m: aliases[m[0]], line.strip()) for line in grafted
    ]
    return "\n".join(lines) + "\n"


def mutate(rng: random.Random, text: str) -> str:
    """`text` after one edit. It need not verify."""
    lines = text.splitlines()
    for _ in range(50):
        edited = lines.copy()
        try:
            rng.choice(MUTATIONS)(rng, edited)
        except IndexError:  # The IR has nothing that this mutation applies to.
            continue
        if edited != lines:
            return "\n".join(edited) + "\n"
    return text
