"""Lark grammars, in Lark's own dialect and in llguidance's.

`syntax` reads the text, and `definitions` follows its imports. `rules` builds rules over *words*,
which `lark_terminals` or `llguidance_terminals` supply. `lazy_rivals`, `neighbours` and `gaps` then
turn each word into a text.
"""

from fastguide.grammar.cfg.lark.lowering import collect_imports, lower, place_of_rule

__all__ = ["collect_imports", "lower", "place_of_rule"]
