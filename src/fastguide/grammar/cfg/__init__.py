"""Context-free grammars, written in Lark or GBNF."""
