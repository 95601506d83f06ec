"""Let a model think in free text, for a while, and then answer in JSON."""

from pydantic import BaseModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from fastguide import Generator, Grammar


class Answer(BaseModel):
    is_prime: bool


name = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name)

thinking = Grammar.marker("<think>") + Grammar.text(until="</think>", max_length=80)
grammar = thinking + Grammar.regex("\n{0,2}") + Grammar.json(Answer)
print(repr(Generator(model, tokenizer)("Is 7 prime? Think first, then answer in JSON.", grammar)))
