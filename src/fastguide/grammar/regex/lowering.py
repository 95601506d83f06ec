"""From a tree to an expression over code points. Neither laziness nor order counts here."""

from fastguide.caches import memoize
from fastguide.errors import with_context
from fastguide.grammar.input.work import spend
from fastguide.grammar.regex import assertions, tree
from fastguide.grammar.regex.determinise import AT_START, Determiniser, TooManyStatesError
from fastguide.grammar.regex.tree import Node
from fastguide.ir import charset, expression as ex
from fastguide.ir.expression import Expression

_ANCHORS = {
    tree.START: assertions.START,
    tree.END: assertions.END,
    tree.END_OR_LAST_NEWLINE: assertions.END_OR_LAST_NEWLINE,
    tree.LINE_END: assertions.LINE_END,
}
# Short literals are chains of characters, whose ends all regexes share. Long ones are one node.
_LONG_TEXT = 64
_MANY_TEXTS = 16

_chars = memoize(maxsize=4096)(ex.chars)


def whole_text(root: Node, is_search: bool) -> Expression:
    """The texts that a tree matches in full, or for a search, anywhere."""
    lowering = Lowering()
    try:
        return lowering.lookbehinds.whole_text(lowering.lower(root), is_search)
    except assertions.BeyondContextError:
        pass
    padding = [tree.ANY_TEXT] if is_search else []
    determiniser = Determiniser(tree.Sequence([*padding, root, *padding, tree.END]), False)
    try:
        machines = determiniser.machines(AT_START)
    except TooManyStatesError as error:
        raise with_context(error, "a regex has lookbehinds") from None
    return ex.union(*[machine.expression() for machine in machines.values()])


class Lowering:
    def __init__(self) -> None:
        self.lookbehinds = assertions.Lookbehinds()
        self._lowered: dict[Node, Expression] = dict(_ANCHORS.items())

    def lower(self, node: Node) -> Expression:
        if node not in self._lowered:
            spend(3)
            self._lowered[node] = self._build(node)
        return self._lowered[node]

    def _build(self, node: Node) -> Expression:
        match node:
            case tree.Chars():
                spend(len(node.members) // 16)
                return _chars(node.members)
            case tree.Text() if len(node.string) < _LONG_TEXT:
                spend(len(node.string))
                return ex.concat(*map(_character, node.string))
            case tree.Text():
                return ex.words([node.string])
            case tree.Sequence():
                return ex.concat(*[self.lower(item) for item in node.children])
            case tree.Choice():
                return self._choice(node.children)
            case tree.Repeat():
                return ex.repeat(self.lower(node.body), node.low, node.high)
            case tree.Look(is_ahead=True):
                return assertions.ahead(self.lower(node.body), node.is_negated)
            case tree.Look(body=tree.Chars()):
                return self.lookbehinds.after(node.body.first, node.is_negated)
            case tree.Intersection():
                return ex.intersection(*[self.lower(each) for each in node.children])
            case tree.Complement():
                return ex.complement(self.lower(node.body))
            case tree.Lowered():
                return node.expression
        raise assertions.BeyondContextError

    def _choice(self, options: tuple[Node, ...]) -> Expression:
        words = [option.string for option in options if isinstance(option, tree.Text)]
        if len(words) < _MANY_TEXTS:
            return ex.union(*[self.lower(option) for option in options])
        others = [self.lower(option) for option in options if not isinstance(option, tree.Text)]
        return ex.union(ex.words(words), *others)


@memoize(maxsize=4096)
def _character(character: str) -> Expression:
    return _chars(charset.of(character))
