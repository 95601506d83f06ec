"""A custom tool: its one argument is a string that a regex or a Lark grammar describes."""

from fastguide.grammar.cfg.source import front_end, read_text
from fastguide.grammar.input_limits import check_size
from fastguide.grammar.json_schema import Options
from fastguide.grammar.json_schema.styles import embedded, spelling_of
from fastguide.grammar.regex import python
from fastguide.grammar.tools.definitions import INPUT
from fastguide.ir.expression import Expression


def lower_custom(syntax: str, definition: str, *, options: Options) -> Expression:
    """The arguments of a call."""
    spelling = spelling_of(options)
    style = spelling.members or spelling.values
    if syntax == "regex":
        check_size(len(definition), "regex")
        value = style.string(python.lower(definition, 0))
    else:
        value = embedded(front_end("lark").lower(read_text(definition), "start", {}), style)
    return (spelling.arguments or style).in_order({INPUT: value}, {INPUT})
