"""Writes the MLIR that sorts the tokens' picks by expert."""

from qgemm.ir.writer import Tensor, Writer

# The sort counts the picks in chunks of this many.
_CHUNK = 128


def _count_later_picks(writer: Writer, picks: Tensor, experts: int) -> Tensor:
    """Element [c, e] counts the picks of expert e from chunk c on."""
    chunks = writer.extent("%chunks", "ceildivui", picks.size, _CHUNK)
    hits = writer.generic(
        Tensor("%hits", (None, experts), "float32", picks.size),
        "p, e",
        [(picks, "p")],
        f"""%e = linalg.index 1 : index
        %picked = arith.index_cast %in0 : {picks.scalar_type} to index
        %is_hit = arith.cmpi eq, %picked, %e : index
        %hit = arith.uitofp %is_hit : i1 to f32
        linalg.yield %hit : f32""",
    )
    totals = writer.reduce(hits._replace(name="%totals", size=chunks), "add", hits, f"{_CHUNK}, 1")
    # One row more keeps row 0 there when there are no picks.
    bounds = writer.extent("%bounds", "addi", chunks, 1)
    terms = writer.generic(
        Tensor("%later_terms", (None, None, experts), "float32", f"{bounds}, {chunks}"),
        "c, d, e",
        [(totals, "d, e")],
        """%c = linalg.index 0 : index
        %d = linalg.index 1 : index
        %is_later = arith.cmpi uge, %d, %c : index
        %none = arith.constant 0.0 : f32
        %term = arith.select %is_later, %in0, %none : f32
        linalg.yield %term : f32""",
    )
    later = Tensor("%later", (None, 1, experts), "float32", bounds)
    return writer.reduce(later, "add", terms, "1, all, 1")


def write_sort(writer: Writer, picks: Tensor, experts: int, align: int) -> tuple[Tensor, Tensor]:
    """A stable counting sort. Returns each expert's count, and each pick's row or else -1."""
    writer.comment(f"Count each expert's picks from every chunk of {_CHUNK} on. Sums are exact.")
    later = _count_later_picks(writer, picks, experts)
    counts = writer.generic(
        Tensor("%counts", (experts,), "int32"),
        "e",
        [(later, "0, 0, e")],
        "%count = arith.fptosi %in0 : f32 to i32\nlinalg.yield %count : i32",
    )

    writer.comment(
        "A pick's row follows the groups of lower experts, the same expert's picks in\n"
        "earlier chunks, and those in its own chunk."
    )
    each = Tensor("%peer_numbers", (None, max(experts, _CHUNK)), "int32", picks.size)
    writer.generic(
        each,
        "p, j",
        [],
        f"""%p = linalg.index 0 : index
        %j = linalg.index 1 : index
        %chunk = arith.constant {_CHUNK} : index
        %place = arith.remui %p, %chunk : index
        %first = arith.subi %p, %place : index
        %step = arith.minui %j, %place : index
        %peer = arith.addi %first, %step : index
        %number = arith.index_cast %peer : index to i32
        linalg.yield %number : i32""",
    )
    peers, index = writer.take("%peers", picks, each), picks.scalar_type
    expert = "j" if experts >= _CHUNK else f"j mod {experts}"
    terms = writer.generic(
        each.like("%row_terms", "float32"),
        "p, j",
        [
            (picks, "p"),
            (peers, "p, j"),
            (counts, expert),
            (later, f"p floordiv {_CHUNK}, 0, {expert}"),
        ],
        f"""%p = linalg.index 0 : index
        %j = linalg.index 1 : index
        %picked = arith.index_cast %in0 : {index} to index
        %none = arith.constant 0.0 : f32
        %slack = arith.constant {align - 1} : i32
        %mask = arith.constant {-align} : i32
        %raised = arith.addi %in2, %slack : i32
        %padded = arith.andi %raised, %mask : i32
        %group = arith.sitofp %padded : i32 to f32
        %is_lower = arith.cmpi slt, %j, %picked : index
        %lower = arith.select %is_lower, %group, %none : f32
        %is_own = arith.cmpi eq, %j, %picked : index
        %own = arith.select %is_own, %in3, %none : f32
        %chunk = arith.constant {_CHUNK} : index
        %place = arith.remui %p, %chunk : index
        %is_earlier = arith.cmpi ult, %j, %place : index
        %is_same = arith.cmpi eq, %in0, %in1 : {index}
        %is_ahead = arith.andi %is_earlier, %is_same : i1
        %ahead = arith.uitofp %is_ahead : i1 to f32
        %before = arith.addf %lower, %ahead : f32
        %term = arith.subf %before, %own : f32
        linalg.yield %term : f32""",
    )
    sums = writer.reduce(terms.like("%row_sums", columns=1), "add", terms, "1, all")
    own = writer.take("%own_counts", counts, picks)
    rows = writer.generic(
        Tensor("%row_column", (None, 1), "int32", picks.size),
        "p, j",
        [(picks, "p"), (sums, "p, j"), (own, "p")],
        f"""%sum = arith.fptosi %in1 : f32 to i32
        %row = arith.addi %sum, %in2 : i32
        %limit = arith.constant {experts} : {index}
        %is_valid = arith.cmpi ult, %in0, %limit : {index}
        %nowhere = arith.constant -1 : i32
        %checked = arith.select %is_valid, %row, %nowhere : i32
        linalg.yield %checked : i32""",
    )
    return counts, writer.collapse(picks.like("%rows", "int32"), rows, "[[0, 1]]")
