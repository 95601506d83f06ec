"""Lark grammars, in Lark's own dialect and in llguidance's.

`syntax` reads the text, and `definitions` follows its imports. `rules` builds rules over the
`leaves` that `lark_terminals` or `llguidance_terminals` supply. `lazy_terminals`, `lookarounds` and
`ignored_text` then turn each of those into a text.
"""

from fastguide.grammar.cfg.lark.lowering import collect_imports, lower, place_of_rule

__all__ = ["collect_imports", "lower", "place_of_rule"]
