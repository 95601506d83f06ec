"""Get a pydantic model's JSON from a language model."""

from pydantic import BaseModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from fastguide import json_guide


class Person(BaseModel):
    name: str
    age: int


name = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name)

chat = [{"role": "user", "content": "Ada Lovelace is 36. Describe her as JSON."}]
inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")

guide = json_guide(Person, tokenizer)
output = model.generate(**inputs, logits_processor=[guide], max_new_tokens=200)
print(tokenizer.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True))
