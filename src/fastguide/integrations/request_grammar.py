"""A request's grammar as plain data, which a server can compare, send and hash."""

import hashlib
import json
from typing import Literal, NamedTuple

from fastguide import Grammar, GrammarError
from fastguide.grammar.grammar import json_grammar, read_rules, xgrammar_regex
from fastguide.grammar.json_schema import Options, read_schema


class Constraint(NamedTuple):
    """`kind` is "json", "regex", "choice", "grammar" or "structural_tag"."""

    kind: str
    text: str
    whitespace: Literal["flexible", "compact", "spaced"] = "flexible"
    extra_keys: bool | None = None
    key_order: str = "schema"
    max_depth: int | None = None
    is_python_type: bool = False
    after: str | None = None  # Free text comes first, up to this marker.
    reserve: int = 0
    is_xgrammar: bool = False  # Read a schema or a regex as XGrammar does.

    def digest(self) -> bytes:
        return hashlib.sha256(json.dumps(self).encode()).digest()

    def grammar(self) -> Grammar:
        """Nothing in a constraint can name a file."""
        answer = self._answer()
        if self.after is None:
            return answer
        return (
            Grammar.text(until=self.after, reserve=self.reserve)
            + Grammar.regex(r"\n{0,2}")
            + answer
        )

    def _answer(self) -> Grammar:
        match self.kind:
            case "json":
                layout = self.whitespace, self.extra_keys, self.key_order, self.max_depth
                options = Options(*layout, True, self.is_python_type, is_xgrammar=self.is_xgrammar)
                return json_grammar(read_schema(self.text)[0], options)
            case "regex":
                return xgrammar_regex(self.text) if self.is_xgrammar else Grammar.regex(self.text)
            case "choice":
                return Grammar.choice(_read_choices(self.text))
            case "grammar":
                return read_rules(self.text, None, None, ())
        return Grammar.structural_tag(
            self.text, whitespace=self.whitespace, extra_keys=self.extra_keys
        )


def _read_choices(text: str) -> list[str]:
    try:
        choices = json.loads(text)
    except (ValueError, RecursionError):
        choices = None
    if not isinstance(choices, list) or not all(isinstance(each, str) for each in choices):
        raise GrammarError("the choices must be a list of strings")
    return choices
