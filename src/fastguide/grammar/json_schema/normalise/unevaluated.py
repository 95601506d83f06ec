"""`unevaluatedProperties` and `unevaluatedItems`, for a shape that knows which schemas it met."""

from fastguide.grammar.json_schema.normalise.keywords import KeywordReader, unmatched
from fastguide.grammar.json_schema.normalise.shapes import Condition, Rule, Schema, Shape
from fastguide.grammar.json_schema.resolve.places import Place


def unevaluated_properties(keyword: Place, shape: Shape, reader: KeywordReader) -> Shape:
    names: set[str] = set()
    patterns = []
    for source in shape.sources:
        if _takes_the_rest(source, "additionalProperties", keyword):
            return Shape()
        names.update(source.keywords.get("properties", ()))
        patterns += [pattern for pattern, _ in reader.key_patterns(source)]
    return Shape(rules=(Rule(unmatched(patterns), names, (keyword,)),), speaks_of_extras=True)


def unevaluated_items(keyword: Place, shape: Shape, reader: KeywordReader) -> Shape:
    count = 0
    others: Schema = (keyword,)
    for source in shape.sources:
        prefix = source.keywords.get("items")
        is_tuple = isinstance(prefix, list | tuple)
        if _takes_the_rest(source, "additionalItems" if is_tuple else "items", keyword):
            return Shape()
        if source.scope.draft >= 2020 and not is_tuple:
            prefix = source.keywords.get("prefixItems")
        count = max(count, len(prefix or ()))
        if "contains" in source.keywords and source.scope.draft >= 2020:
            contained = source["contains"]
            either = Condition((contained,), (), (contained.opposite(),), others)
            others = (Shape(conditions=(either,)),)
    return Shape(prefix_items=((),) * count, items=others)


def _takes_the_rest(source: Place, name: str, keyword: Place) -> bool:
    is_own = keyword.parent is not None and source.keywords is keyword.parent.value
    return name in source.keywords or (keyword.key in source.keywords and not is_own)


UNEVALUATED = {
    "unevaluatedProperties": unevaluated_properties,
    "unevaluatedItems": unevaluated_items,
}
