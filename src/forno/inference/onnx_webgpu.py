"""Rewrite an ONNX graph so that each node binds at most the 8 buffers that WebGPU guarantees."""

from itertools import accumulate, pairwise

from onnxscript import ir, optimizer

MAX_OPERANDS = 7  # the eighth buffer is the output of a Concat, or the input of a Split


def limit_operand_counts(model: ir.Model) -> None:
    for node in list(graph := model.graph):
        if node.op_type == "Concat" and len(node.inputs) > MAX_OPERANDS:
            nodes = _chain_concats(node)
        elif node.op_type == "Split" and len(node.outputs) > MAX_OPERANDS:
            nodes = _split_into_slices(node)
        else:
            continue
        outputs = [new.outputs[0] for new in nodes[-len(node.outputs) :]]
        ir.convenience.replace_nodes_and_values(graph, node, [node], nodes, node.outputs, outputs)
    optimizer.remove_unused_nodes(model)


def _chain_concats(node: ir.Node) -> list[ir.Node]:
    nodes, pending = [], list(node.inputs)
    while len(pending) > 1:
        nodes.append(ir.node("Concat", pending[:MAX_OPERANDS], {"axis": node.attributes["axis"]}))
        pending[:MAX_OPERANDS] = nodes[-1].outputs
    return nodes


def _split_into_slices(node: ir.Node) -> list[ir.Node]:
    axis = node.attributes.get_int("axis", 0)
    lengths = [int(output.shape[axis]) for output in node.outputs]  # type: ignore[index, arg-type]
    constants, slices = [], []
    for start, end in pairwise(accumulate(lengths, initial=0)):
        constants += [ir.node("Constant", [], {"value_ints": [x]}) for x in (start, end, axis)]
        slices.append(ir.node("Slice", [node.inputs[0], *(c.outputs[0] for c in constants[-3:])]))
    return constants + slices
