"""Where the JSON stands in the outputs of one guide."""

from fastguide.automaton.automaton import Automaton
from fastguide.decoding.guide import Guide
from fastguide.generation.repair.scanner import Scanner
from fastguide.generation.transcript import Transcript
from fastguide.grammar import sources
from fastguide.grammar.joins import leaves
from fastguide.lazy import cached_property

_NOT_JSON = b"~"  # It can follow a bracket in free text, and never in JSON.


class Documents:
    """An output is one document, or holds some among other text, as a thought or a reply does."""

    def __init__(self, guide: Guide) -> None:
        self._language = guide.compiler.default.language
        kinds = [type(part.source) for part in leaves(guide.grammar)] if self._language else []
        self._is_whole = kinds == [sources.JsonSource] and isinstance(
            guide.grammar.source, sources.JsonSource
        )
        self._are_several = sources.ToolsSource in kinds or kinds.count(sources.JsonSource) > 1
        has_json = sources.JsonSource in kinds or sources.ToolsSource in kinds
        self.exist = has_json and not guide.prefix

    def scanner(self, transcript: Transcript) -> Scanner:
        if self._is_whole:
            return Scanner(transcript.text_start)

        def starts_document(offset: int) -> bool:
            text = transcript.text(offset + 1).encode()
            automaton = self._automaton
            return automaton.read(automaton.start, text + _NOT_JSON).length == len(text)

        return Scanner(transcript.given_end, starts_document, self._are_several)

    @cached_property
    def _automaton(self) -> Automaton:
        assert self._language is not None
        return self._language.automaton()
