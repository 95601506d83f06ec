"""Guide mlx-lm: one prompt, and then a batch."""

from mlx_lm import batch_generate, generate, load
from pydantic import BaseModel

from fastguide import json_guide, regex_guide
from fastguide.integrations.mlx_lm import MLXGuideProcessor


class Person(BaseModel):
    name: str
    age: int


model, tokenizer = load("HuggingFaceTB/SmolLM2-135M-Instruct")

guide = json_guide(Person, tokenizer, whitespace="spaced")
person = MLXGuideProcessor(guide, tokenizer, max_new_tokens=24)
prompt = "Ada Lovelace is 36. As JSON:\n"
print(generate(model, tokenizer, prompt, logits_processors=[person], max_tokens=24))

year = MLXGuideProcessor(regex_guide("[12][0-9]{3}", tokenizer), tokenizer)
prompts = [tokenizer.encode(f"{war} ended in ") for war in ("World War I", "World War II")]
print(*batch_generate(model, tokenizer, prompts, logits_processors=[year]).texts)
