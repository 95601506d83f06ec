"""Reading keywords as XGrammar does, where that admits fewer values than the standard.

Only the narrow reading changes, so each value that is written is still valid by the standard.
"""

from fastguide.automaton.queries import check_emptiness
from fastguide.grammar.json_schema.normalise import shapes
from fastguide.grammar.json_schema.normalise.keywords import KeywordReader, unmatched
from fastguide.grammar.json_schema.normalise.scalars import string_values
from fastguide.grammar.json_schema.normalise.shapes import NEVER, Rule, Shape
from fastguide.grammar.json_schema.resolve.places import Place
from fastguide.grammar.regex import ecma
from fastguide.ir import expression as ex

_OF_OBJECTS = frozenset(("properties", "additionalProperties", "unevaluatedProperties"))
_OF_ARRAYS = frozenset(("items", "prefixItems", "unevaluatedItems"))
_READ_FIRST = frozenset(
    ("type", "$ref", "anyOf", "oneOf", "allOf")
)  # These leave no type to infer.


class XGrammarReader(KeywordReader):
    def read(self, schema: Place) -> Shape:
        shape = super().read(schema)
        keywords = schema.keywords
        if schema.scope.is_wide or shape.values is not None or not shape.types:
            return shape
        if _READ_FIRST.isdisjoint(keywords):
            if not _OF_OBJECTS.isdisjoint(keywords):
                shape.types = shapes.OBJECT
            elif not _OF_ARRAYS.isdisjoint(keywords):
                shape.types = shapes.ARRAY
        is_silent = "items" not in keywords and "unevaluatedItems" not in keywords
        if shape.prefix_items and is_silent and shape.min_items <= len(shape.prefix_items):
            shape.items = NEVER
        if "patternProperties" in keywords:
            self._match_whole_keys(shape, schema)
        return self._with_whole_pattern(shape, schema) if "pattern" in keywords else shape

    def _with_whole_pattern(self, shape: Shape, schema: Place) -> Shape:
        """Make a pattern match the whole string, as XGrammar does.

        XGrammar drops a length beside a pattern. If both cannot hold, it stays a search.
        """
        if schema["pattern"].pointer in self.unenforced:
            return shape
        search = self.regex(schema.keywords["pattern"], schema["pattern"])
        others = [each for each in shape.patterns if each is not search]
        whole = shape.replace(patterns=(*others, ecma.whole(schema.keywords["pattern"])))
        may_clash = others or shape.min_length
        return shape if may_clash and check_emptiness(ex.text(string_values(whole)))[0] else whole

    def _match_whole_keys(self, shape: Shape, schema: Place) -> None:
        places = schema["patternProperties"].members()
        if any(place.pointer in self.unenforced for place in places.values()):
            return
        shape.declared_patterns = tuple(map(ecma.whole, places))
        shape.properties = shape.properties or {}
        if schema.keywords.get("additionalProperties") is False:
            shape.rules += (Rule(unmatched(shape.declared_patterns), shape.properties, NEVER),)
