"""Builds the ops that sort the tokens' picks by expert."""

from qgemm import ir
from qgemm.ir import F32, Builder, Read, Scalar, Value
from qgemm.ir.types import I32, INDEX

# The sort counts the picks in chunks of this many.
_CHUNK = 128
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


def _count_later_picks(builder: Builder, picks: Value, experts: int) -> Value:
    """Element [c, 0, e] counts the picks of expert e from chunk c on."""
    chunks = builder.size(picks.shape[0]).divide_up(_CHUNK)
    hits = builder.generic(
        (picks.shape[0], experts),
        [(picks, ir.loops(1))],
        lambda _, expert, pick: pick.cast(INDEX).compare("eq", expert).cast(F32),
        takes_loops=True,
    )
    totals = builder.reduce("add", hits, (_CHUNK, 1))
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


def write_sort(
    builder: Builder, picks: Value, experts: int, align: int, has_empty_slots: bool = False
) -> tuple[Value, Value]:
    """A stable counting sort. Returns each expert's count, and each pick's row or else -1.

    Empty slots share the rows that follow the last group: at most one each, and 128 in all.
    """

    def count_rows(
        p: Scalar, j: Scalar, pick: Scalar, peer: Scalar, count: Scalar, later: Scalar
    ) -> Scalar:
        """What expert `j` and peer `j` add to the row of pick `p`."""
        own, none = pick.cast(INDEX), later.like(0)
        slack, mask = count.like(align - 1), count.like(-align)
        group = ((count + slack) & mask).cast(F32)
        is_lower = j.compare("lt", own, signed=True)
        if has_empty_slots:
            is_lower = is_lower | (pick.compare("eq", EMPTY) & j.compare("lt", experts))
        lower = is_lower.select(group, none)
        remaining = j.compare("eq", own).select(later, none)
        is_ahead = j.compare("lt", p % _CHUNK) & pick.compare("eq", peer)
        return lower + is_ahead.cast(F32) - remaining

    def find_row(pick: Scalar, total: Scalar, count: Scalar) -> Scalar:
        row = total.cast(I32) + count
        row = pick.compare("lt", experts, signed=False).select(row, row.like(-1))
        return pick.compare("eq", EMPTY).select(total.cast(I32), row) if has_empty_slots else row

    builder.comment(f"Count each expert's picks from every chunk of {_CHUNK} on. Sums are exact.")
    later = _count_later_picks(builder, picks, experts)
    counts = builder.generic((experts,), [(later, (0, 0, *ir.loops(1)))], lambda n: n.cast(I32))

    builder.comment(
        "A pick's row follows the groups of lower experts, the same expert's picks in\n"
        "earlier chunks, and those in its own chunk."
    )
    (p, j), shape = ir.loops(2), (picks.shape[0], max(experts, _CHUNK))
    peers = builder.take(picks, builder.generic(shape, [], _find_peer, takes_loops=True))
    expert = j if experts >= _CHUNK else j % experts
    reads: list[Read] = [(picks, (p,)), (peers, (p, j)), (counts, (expert,))]
    reads.append((later, (p // _CHUNK, 0, expert)))
    terms = builder.generic(shape, reads, count_rows, takes_loops=True)
    sums = builder.reduce("add", terms, (1, None))
    own = builder.take(counts, fill_slots(builder, picks) if has_empty_slots else picks)
    rows = builder.generic(sums.shape, [(picks, (p,)), (sums, (p, j)), (own, (p,))], find_row)
    return counts, builder.collapse(rows, picks.shape, [[0, 1]])
