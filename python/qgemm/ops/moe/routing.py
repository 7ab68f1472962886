"""Builds the ops that sort the tokens' picks by expert."""

from qgemm import ir
from qgemm.ir import F32, Builder, Read, Scalar, Value
from qgemm.ir.types import I32, INDEX, Extent

# The sort counts the picks in chunks of this many, and many chunks again in blocks.
_CHUNK, _BLOCK = 128, 16
# The pick of a slot that has no expert.
EMPTY = -1


def fill_slots(builder: Builder, picks: Value) -> Value:
    """Names expert 0 in each empty slot, for ops that refuse an index out of range."""
    reads = [(picks, ir.loops(picks.rank))]
    return builder.generic(
        picks.shape, reads, lambda p: p.compare("eq", EMPTY).select(p.like(0), p)
    )


def write_map(builder: Builder, picks: Value, places: Value) -> Value:
    """Each pick's entry in `places`. An empty slot stays empty."""
    found = builder.take(places, fill_slots(builder, picks))
    reads = [(each, ir.loops(picks.rank)) for each in (picks, found)]
    return builder.generic(
        picks.shape, reads, lambda p, place: p.compare("eq", EMPTY).select(place.like(EMPTY), place)
    )


def _count_in_chunks(builder: Builder, picks: Value, experts: int) -> Value:
    hits = builder.generic(
        (picks.shape[0], experts),
        [(picks, ir.loops(1))],
        lambda _, expert, pick: pick.cast(INDEX).compare("eq", expert).cast(F32),
        takes_loops=True,
    )
    return builder.reduce("add", hits, (_CHUNK, 1))


def _add_later(builder: Builder, totals: Value, chunks: Scalar, experts: int) -> Value:
    """Element [c, 0, e] adds column e from row c on."""
    # One row more keeps row 0 there when there are no picks.
    terms = builder.generic(
        (builder.extent(chunks + 1), builder.extent(chunks), experts),
        [(totals, ir.loops(3)[1:])],
        lambda first, chunk, _, total: chunk.compare("ge", first).select(total, total.like(0)),
        takes_loops=True,
    )
    return builder.reduce("add", terms, (1, None, 1))


def _find_peer(p: Scalar, j: Scalar) -> Scalar:
    """Pick `j` of the chunk of pick `p`, but none after `p`."""
    place = p % _CHUNK
    return (p - place + j.minimum(place)).cast(I32)


def _add_earlier(builder: Builder, totals: Value) -> Value:
    """Element [c, 0, e] adds column e over the rows of its block that come before c."""
    c, other, e = ir.loops(3)
    terms = builder.generic(
        (totals.shape[0], _BLOCK, totals.shape[1]),
        [(totals, (c // _BLOCK * _BLOCK + other, e))],
        lambda c, other, _, n: other.compare("lt", c % _BLOCK).select(n, n.like(0)),
        takes_loops=True,
    )
    return builder.reduce("add", terms, (1, None, 1))


def _pad(builder: Builder, picks: Value, size: Extent) -> Value:
    """Fills up with empty slots."""
    count = builder.size(picks.shape[0])
    places = builder.generic(
        (size,), [], lambda p: p.minimum(count - 1).cast(I32), takes_loops=True
    )
    return builder.generic(
        (size,),
        [(builder.take(picks, places), ir.loops(1))],
        lambda p, pick: p.compare("lt", count).select(pick, pick.like(EMPTY)),
        takes_loops=True,
    )


class _Terms:
    """Element [p, j] is what expert j, and pick j of its chunk, put before pick p."""

    def __init__(self, experts: int, align: int, has_empty_slots: bool):
        self.experts, self.align, self.has_empty_slots = experts, align, has_empty_slots
        self.width = max(experts, _CHUNK)
        j = ir.loops(2)[1]
        self.expert = j if experts >= _CHUNK else j % experts

    def __call__(
        self, p: Scalar, j: Scalar, pick: Scalar, peer: Scalar, count: Scalar, less: Scalar
    ) -> Scalar:
        """The pick's own expert takes `less` away."""
        own, none = pick.cast(INDEX), less.like(0)
        slack, mask = count.like(self.align - 1), count.like(-self.align)
        group = ((count + slack) & mask).cast(F32)
        is_lower = j.compare("lt", own, signed=True)
        if self.has_empty_slots:
            is_lower = is_lower | (pick.compare("eq", EMPTY) & j.compare("lt", self.experts))
        lower = is_lower.select(group, none)
        remaining = j.compare("eq", own).select(less, none)
        is_ahead = j.compare("lt", p % _CHUNK) & pick.compare("eq", peer)
        return lower + is_ahead.cast(F32) - remaining

    def find_row(self, pick: Scalar, total: Scalar, count: Scalar | None = None) -> Scalar:
        row = total.cast(I32) if count is None else total.cast(I32) + count
        row = pick.compare("lt", self.experts, signed=False).select(row, row.like(-1))
        if self.has_empty_slots:
            return pick.compare("eq", EMPTY).select(total.cast(I32), row)
        return row


def write_sort(
    builder: Builder, picks: Value, experts: int, align: int, has_empty_slots: bool = False
) -> tuple[Value, Value]:
    """A stable counting sort. Returns each expert's count, and each pick's row or else -1.

    Empty slots share the rows that follow the last group: at most one each, and 128 in all.
    """
    builder.comment(f"Count each expert's picks from every chunk of {_CHUNK} on. Sums are exact.")
    chunks = builder.size(picks.shape[0]).divide_up(_CHUNK)
    later = _add_later(builder, _count_in_chunks(builder, picks, experts), chunks, experts)
    counts = builder.generic((experts,), [(later, (0, 0, *ir.loops(1)))], lambda n: n.cast(I32))

    builder.comment(
        "A pick's row follows the groups of lower experts, the same expert's picks in\n"
        "earlier chunks, and those in its own chunk."
    )
    terms = _Terms(experts, align, has_empty_slots)
    (p, j), shape = ir.loops(2), (picks.shape[0], terms.width)
    peers = builder.take(picks, builder.generic(shape, [], _find_peer, takes_loops=True))
    reads: list[Read] = [(picks, (p,)), (peers, (p, j)), (counts, (terms.expert,))]
    reads.append((later, (p // _CHUNK, 0, terms.expert)))
    sums = builder.reduce("add", builder.generic(shape, reads, terms, takes_loops=True), (1, None))
    own = builder.take(counts, fill_slots(builder, picks) if has_empty_slots else picks)
    reads = [(picks, (p,)), (sums, (p, j)), (own, (p,))]
    rows = builder.generic(sums.shape, reads, terms.find_row)
    return counts, builder.collapse(rows, picks.shape, [[0, 1]])


def write_long_sort(
    builder: Builder, picks: Value, experts: int, align: int, has_empty_slots: bool = False
) -> tuple[Value, Value]:
    """The same with more launches, but without loops over all chunks."""
    builder.comment(f"Count each expert's picks in chunks of {_CHUNK}, and in blocks of {_BLOCK}.")
    blocks = builder.size(picks.shape[0]).divide_up(_CHUNK * _BLOCK)
    padded = _pad(builder, picks, builder.extent(blocks * (_CHUNK * _BLOCK)))
    totals = _count_in_chunks(builder, padded, experts)
    earlier = _add_earlier(builder, totals)
    later = _add_later(builder, builder.reduce("add", totals, (_BLOCK, 1)), blocks, experts)
    counts = builder.generic((experts,), [(later, (0, 0, *ir.loops(1)))], lambda n: n.cast(I32))

    terms = _Terms(experts, align, has_empty_slots)
    (p, j), shape = ir.loops(2), (picks.shape[0], terms.width)
    # A take of whole chunks loads them as vectors.
    chunks = builder.expand(padded, (totals.shape[0], _CHUNK), [[0, 1]])
    own = builder.generic(picks.shape, [], lambda p: (p / _CHUNK).cast(I32), takes_loops=True)
    reads: list[Read] = [(picks, (p,)), (builder.take(chunks, own), (p, j % _CHUNK))]
    reads += [(counts, (terms.expert,)), (later, (p // (_CHUNK * _BLOCK), 0, terms.expert))]
    reads.append((earlier, (p // _CHUNK, 0, terms.expert)))

    def find_term(*values: Scalar) -> Scalar:
        p, j, pick, peer, count, remaining, passed = values
        return terms(p, j, pick, peer, count, remaining - passed - count.cast(F32))

    each = builder.generic(shape, reads, find_term, takes_loops=True)
    sums = builder.reduce("add", each, (1, None))
    rows = builder.generic(sums.shape, [(picks, (p,)), (sums, (p, j))], terms.find_row)
    return counts, builder.collapse(rows, picks.shape, [[0, 1]])
