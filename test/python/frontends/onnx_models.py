"""Builds small ONNX models for the tests."""

import numpy as np
from onnx import helper, numpy_helper


def node(type, inputs, outputs="y", **attributes):
    """Names are separated by commas, and the node is named after its outputs."""
    domain = "com.microsoft" if type == "MatMulNBits" else ""
    return helper.make_node(
        type, inputs.split(","), outputs.split(","), outputs, domain=domain, **attributes
    )


def model(nodes, inputs, constants=None, *, shapes=None, outputs="y", opset=23):
    """The inputs have the types of the given arrays, and their shapes unless `shapes` has them."""
    infos = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(array.dtype),
            (shapes or {}).get(name, array.shape),
        )
        for name, array in inputs.items()
    ]
    graph = helper.make_graph(
        nodes,
        "test",
        infos,
        [helper.make_empty_tensor_value_info(name) for name in outputs.split(",")],
        [numpy_helper.from_array(np.asarray(a), name) for name, a in (constants or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=11)
