"""The dead-end check for vocabularies that lack some single bytes, and so cannot spell every text.

Whether a node has a text within a set of bytes follows from its parts. That settles most states:
a text of single-byte tokens can be spelled, and one with a byte of no token cannot. The rest need
a search over tokens.
"""

from fastguide.automaton.arena import EMPTY, MISSING, Arena, Node, descend, pop, push
from fastguide.automaton.attributes import may_start
from fastguide.automaton.search import (
    HAS_KNOWN_BYTES,
    HAS_SINGLE_BYTES,
    HAS_TOKENS,
    best_visit,
    close_search,
    disproved,
    drop_best,
    open_search,
    proved,
    reach,
)
from fastguide.automaton.transitions import step
from fastguide.ir import kinds
from fastguide.masks.trie.walk import Reached, take_named, walk
from fastguide.native import Table, kernel, linked
from fastguide.vocabulary.trie import IN_TOKEN, IS_TOKEN, NO_TOKEN, ROOT, Trie


@kernel
def _search_bytes(arena: Arena, trie: Trie, index: int, claim: int) -> bool:
    """Search byte by byte for a text of the node that uses only the bytes the claim allows."""
    use = IS_TOKEN if claim == HAS_SINGLE_BYTES else IN_TOKEN
    stamp, heap, first = open_search(arena, index)
    number = best_visit(arena, heap)
    while number != MISSING:
        visit = arena.visits[number]
        node = arena.nodes[visit.node]
        byte = visit.next_symbol
        while byte < 256 and not (may_start(node, byte) and trie.byte_use[byte] & use):
            byte += 1
        if byte == 256:
            drop_best(arena, heap)
        else:
            visit.next_symbol = byte + 1
            successor = step(arena, visit.node, byte)
            if proved(arena.nodes[successor], claim):
                break
            if not disproved(arena.nodes[successor], claim):
                reach(arena, stamp, heap, successor, number)
        number = best_visit(arena, heap)
    return close_search(arena, claim, heap, first, number)


@kernel
def _is_undecided(node: Node, claim: int) -> bool:
    return not proved(node, claim | HAS_SINGLE_BYTES) and not disproved(node, claim)


@kernel
def _is_compound(node: Node) -> bool:
    """Whether a claim about the node follows from claims about its operands."""
    return (
        kinds.CONCAT <= node.kind <= kinds.REPEAT
        or kinds.UNORDERED <= node.kind <= kinds.CAPTURE
        or node.kind == kinds.TRIE
    )


@kernel
def _needs_both(node: Node, claim: int) -> bool:
    """Whether a yes for `right` is not enough.

    Of an UNORDERED node, single bytes are asked of every part, and known bytes only of its closing.
    Each answer then errs, if at all, towards a search over tokens.
    """
    if node.kind == kinds.CONCAT or node.kind == kinds.CAPTURE:
        return True
    return kinds.UNORDERED <= node.kind <= kinds.LINK and claim == HAS_SINGLE_BYTES


@linked
def _has_bytes(arena: Arena, trie: Trie, index: int, claim: int) -> bool:
    """Decide a claim. It loops down the chain of last operands, and recurses on the way back."""
    if not descend(arena):
        return False
    base = arena.stack.size
    node = arena.nodes[index]
    while _is_compound(node) and _is_undecided(node, claim):
        push(arena, index)
        index = node.left if node.kind == kinds.REPEAT else node.right
        node = arena.nodes[index]
    is_token = node.kind == kinds.TOKEN or node.kind == kinds.TOKEN_SET
    result = proved(node, claim | HAS_SINGLE_BYTES) or is_token
    if not result and not disproved(node, claim) and node.kind != kinds.RULE:
        result = _search_bytes(arena, trie, index, claim)
    while arena.stack.size > base:
        node = arena.nodes[pop(arena)]
        left_decides = _needs_both(node, claim) if result else node.kind == kinds.UNION
        if node.kind == kinds.TRIE:
            use = IS_TOKEN if claim == HAS_SINGLE_BYTES else IN_TOKEN
            left_decides = not result and trie.byte_use[node.extra] & use != 0
        if left_decides:
            result = _has_bytes(arena, trie, node.left, claim)
        if not arena.status:
            node.verdicts |= claim if result else claim << 1
    arena.depth_left += 1
    return result


@kernel
def has_bytes(arena: Arena, trie: Trie, index: int, claim: int) -> bool:
    """Decide HAS_SINGLE_BYTES or HAS_KNOWN_BYTES for a node. `settle_rules` must have run."""
    if trie.is_complete or proved(arena.nodes[index], HAS_SINGLE_BYTES):
        return True
    return _has_bytes(arena, trie, index, claim)


@linked
def settle_rules(arena: Arena, trie: Trie, claim: int) -> None:
    """Decide a claim for every rule, as a least fixed point: it fails until the body proves it."""
    changed = True
    while changed and not arena.status:
        changed = False
        for index in range(arena.nodes.size):
            if _is_compound(arena.nodes[index]):
                arena.nodes[index].verdicts &= ~(claim << 1)
        for number in range(arena.slots.size):
            rule = arena.nodes[arena.slots[number]]
            is_open = rule.kind == kinds.RULE and _is_undecided(rule, claim)
            if is_open and has_bytes(arena, trie, arena.slots[rule.low], claim):
                rule.verdicts |= 0 if arena.status else claim
                changed = True


@kernel
def _search_tokens(arena: Arena, trie: Trie, reached: Table[Reached], state: int) -> bool:
    """Search token by token for a state that single-byte tokens can finish."""
    stamp, heap, first = open_search(arena, state)
    number = best_visit(arena, heap)
    while number != MISSING:
        state = arena.visits[number].node
        if proved(arena.nodes[state], HAS_TOKENS) or has_bytes(
            arena, trie, state, HAS_SINGLE_BYTES
        ):
            break
        drop_best(arena, heap)
        is_dead = disproved(arena.nodes[state], HAS_TOKENS)
        if not is_dead and has_bytes(arena, trie, state, HAS_KNOWN_BYTES):
            walk(arena, trie, reached, ROOT, state)
            arena.work_left -= reached.size >> 3
            for position in range(reached.size):
                if trie.token[reached[position].place] != NO_TOKEN:
                    reach(arena, stamp, heap, reached[position].state, number)
            for position in range(arena.named_tokens.size):
                successor = take_named(arena, state, arena.named_tokens[position])
                reach(arena, stamp, heap, successor, number)
        number = best_visit(arena, heap)
    return close_search(arena, HAS_TOKENS, heap, first, number)


@linked
def can_finish(arena: Arena, trie: Trie, reached: Table[Reached], state: int) -> bool:
    """Whether some sequence of tokens leads from a state to the end. It overwrites `reached`."""
    if state == EMPTY:
        return False
    if proved(arena.nodes[state], HAS_TOKENS | HAS_SINGLE_BYTES):
        return True
    return _search_tokens(arena, trie, reached, state)
