"""Small functions for the tests of the Python package and of qgemm-run."""


def elementwise(name, operands, results, body, shape="?x6"):
    """A function of one linalg.generic on %x0, %x1... An operand's type ends in "!" if it has
    rank 0, and in "." if it is a scalar. The first operand gives the shape."""
    rank = len(shape.split("x"))
    dims = ", ".join(f"d{dim}" for dim in range(rank))
    elements = [operand.rstrip("!.") for operand in operands]
    types = [
        {"!": f"tensor<{element}>", ".": element}.get(operand[-1], f"tensor<{shape}x{element}>")
        for operand, element in zip(operands, elements, strict=True)
    ]
    outs = [f"tensor<{shape}x{result}>" for result in results]
    maps = [
        f"affine_map<({dims}) -> ({'' if entry[-1] in '!.' else dims})>"
        for entry in [*operands, *results]
    ]

    def names(prefix, count):
        return ", ".join(f"%{prefix}{index}" for index in range(count))

    def typed(prefix, kinds):
        return ", ".join(f"%{prefix}{index}: {kind}" for index, kind in enumerate(kinds))

    size = "%m" if shape.startswith("?") else ""
    empties = "\n  ".join(f"%e{i} = tensor.empty({size}) : {out}" for i, out in enumerate(outs))
    return f"""func.func @{name}({typed("a", types)}) -> ({", ".join(outs)}) {{
  %c0 = arith.constant 0 : index
  %m = tensor.dim %a0, %c0 : {types[0]}
  {empties}
  {names("r", len(outs))} = linalg.generic {{
      indexing_maps = [{", ".join(maps)}], iterator_types = [{", ".join(['"parallel"'] * rank)}]}}
      ins({names("a", len(types))} : {", ".join(types)})
      outs({names("e", len(outs))} : {", ".join(outs)}) {{
  ^bb0({typed("x", elements)}, {typed("unused", results)}):
    {body}
  }} -> ({", ".join(outs)})
  return {names("r", len(outs))} : {", ".join(outs)}
}}
"""


def copy(element, shape="?x6", name="copy"):
    """The one function that the mock driver gets right."""
    return elementwise(name, [element], [element], f"linalg.yield %x0 : {element}", shape)


def scale(factor="f32!"):
    body = "%y = arith.mulf %x0, %x1 : f32\n    linalg.yield %y : f32"
    return elementwise("scale", ["f32", factor], ["f32"], body)


SUM_AND_NEGATION = elementwise(
    "both",
    ["bf16", "bf16"],
    ["bf16", "f32"],
    """%sum = arith.addf %x0, %x1 : bf16
    %wide = arith.extf %x0 : bf16 to f32
    %negated = arith.negf %wide : f32
    linalg.yield %sum, %negated : bf16, f32""",
)

# The amax of a whole tensor takes a launch of its own, a remark and workspace.
TENSOR_SCALED = """#f = #qgemm.format<f4E2M1FN, block = [1, 16], scale = f8E4M3FN, global = f32>
func.func @encode(%x: tensor<?x32xf32>) -> (tensor<?x16xi8>, tensor<?x2xf8E4M3FN>) {
  %q, %s, %g = qgemm.quantize %x format(#f) : tensor<?x32xf32>
  %p = qgemm.pack %q : tensor<?x32xf4E2M1FN> -> tensor<?x16xi8>
  return %p, %s : tensor<?x16xi8>, tensor<?x2xf8E4M3FN>
}
"""
