"""Reads launch plans as docs/reference/launch-plan.md describes them."""

import operator

_OPERATORS = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "ceildiv": lambda a, b: -(-a // b),
    "mod": operator.mod,
    "min": min,
    "max": max,
}


def evaluate(expression, sizes):
    if isinstance(expression, int):
        return expression
    name, *operands = expression
    if name == "size":
        return sizes[operands[0]]
    return _OPERATORS[name](*(evaluate(operand, sizes) for operand in operands))


def list_launches_for(function, arguments):
    """Those that a call with these arguments makes."""
    (plan,) = function.plan["functions"]
    sizes = [arguments[size["buffer"]].shape[size["dim"]] for size in plan["sizes"]]

    def runs(launch):
        when = launch.get("when", {"value": 0, "least": 0})
        value = evaluate(when["value"], sizes)
        return when["least"] <= value <= when.get("most", value)

    return [each for each in plan["launches"] if each.get("path") != "portable" and runs(each)]
