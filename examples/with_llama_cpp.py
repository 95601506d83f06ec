"""Guide a GGUF model in llama-cpp-python. Pass the model's path."""

import sys

from llama_cpp import Llama
from pydantic import BaseModel

from fastguide import json_guide
from fastguide.integrations.llama_cpp import LlamaCppGuideProcessor, vocabulary_of


class Person(BaseModel):
    name: str
    age: int


llm = Llama(sys.argv[1], verbose=False)
guide = json_guide(Person, vocabulary_of(llm), whitespace="spaced")
processor = LlamaCppGuideProcessor(guide, llm, max_new_tokens=40)

chat = [{"role": "user", "content": "Ada Lovelace is 36. Describe her as JSON."}]
reply = llm.create_chat_completion(chat, logits_processor=[processor], max_tokens=40)
print(reply["choices"][0]["message"]["content"])
