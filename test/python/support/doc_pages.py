"""Reads the manual: its pages, their fenced blocks, and what an excerpt matches."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[3]
PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    "examples/README.md",
    *sorted(str(path.relative_to(ROOT)) for path in (ROOT / "docs").rglob("*.md")),
]
_FENCE = re.compile(r"^( *)(```+|~~~+)([^\n]*)\n(.*?)^\1\2$", re.MULTILINE | re.DOTALL)
# The names of values and of registers, and the numbers of aliases.
_NUMBERED = re.compile(r"%\w+|(?<=[#!]layout)\d+|(?<=#map)\d+")


@dataclass(frozen=True)
class Block:
    """`role` is what follows the language on the fence, which readers do not see."""

    page: str
    line: int
    language: str
    role: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def parse_blocks(page, text):
    blocks = []
    for fence in _FENCE.finditer(text):
        language, _, role = fence[3].strip().partition(" ")
        body = re.sub(f"^{fence[1]}", "", fence[4], flags=re.MULTILINE)
        blocks.append(Block(page, text.count("\n", 0, fence.start()) + 1, language, role, body))
    return blocks


def read_blocks(page):
    return parse_blocks(page, (ROOT / page).read_text())


def find_block(page, language):
    """The page's only block of that language."""
    (block,) = [block for block in read_blocks(page) if block.language == language]
    return block


def read_prose(page):
    return _FENCE.sub("", (ROOT / page).read_text())


def _normalize(line):
    return _NUMBERED.sub(lambda name: "%" * name[0].startswith("%"), " ".join(line.split()))


def find_missing_line(excerpt, text):
    """The first line of `excerpt` that `text` lacks after the lines before it, or None.

    `...` stands for any part of a line. Indentation, the names of values, and comments that are
    set off by two spaces do not count.
    """
    lines = map(_normalize, text.splitlines())
    for line in excerpt.splitlines():
        wanted = _normalize(re.sub(r"(?<=\S)  +//.*", "", line))
        if wanted in ("", "..."):
            continue
        pattern = re.compile(".*".join(map(re.escape, re.split(r" ?\.\.\. ?", wanted))))
        if not any(map(pattern.fullmatch, lines)):
            return line
    return None
