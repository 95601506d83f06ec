"""For llama-cpp-python. Nothing here imports torch."""

from fastguide.integrations.llama_cpp.processor import LlamaCppGuideProcessor, vocabulary_of

__all__ = ["LlamaCppGuideProcessor", "vocabulary_of"]
