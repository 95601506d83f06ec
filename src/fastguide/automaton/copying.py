"""Copying an expression from one arena to another. A node's `copy` remembers where it went."""

from fastguide.automaton.arena import EMPTY, Arena, push
from fastguide.automaton.nodes import intern, intern_data
from fastguide.ir import kinds
from fastguide.native import linked, span


@linked
def copy_node(source: Arena, target: Arena, index: int) -> int:
    """Copy a node and its operands, and return the copy. It uses the source's stack."""
    nodes = source.nodes
    base = source.stack.size
    if nodes[index].copy == EMPTY:
        push(source, index)
    while source.stack.size > base and not source.status and not target.status:
        node = nodes[source.stack[source.stack.size - 1]]
        left = nodes[node.left].copy
        right = nodes[node.right].copy
        if node.left != EMPTY and left == EMPTY:
            push(source, node.left)
        elif node.right != EMPTY and right == EMPTY:
            push(source, node.right)
        elif node.kind == kinds.DATA:
            source.stack.size -= 1
            node.copy = intern_data(target, span(source.data, node.low), node.high)
        else:
            source.stack.size -= 1
            # These two name a node in `extra`, which lies among their operands' parts.
            names_node = node.kind == kinds.UNORDERED or node.kind == kinds.CAPTURE
            extra = nodes[node.extra].copy if names_node else node.extra
            node.copy = intern(target, node.kind, left, right, node.low, node.high, extra)
    source.stack.size = base
    return nodes[index].copy
