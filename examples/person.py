"""Get a pydantic model's instance from a language model."""

from pydantic import BaseModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from fastguide import Generator


class Person(BaseModel):
    name: str
    age: int


name = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name)

generator = Generator(model, tokenizer)
print(repr(generator("Extract the person as JSON: Ada Lovelace, aged 36.", Person)))
