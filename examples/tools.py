"""Have a model call one of some Python functions, with arguments of the right types."""

import json
from typing import Literal

from transformers import AutoModelForCausalLM, AutoTokenizer

from fastguide import Grammar, Guide


def add(a: int, b: int) -> int:
    return a + b


def capital(country: Literal["France", "Japan", "Kenya"]) -> str:
    return {"France": "Paris", "Japan": "Tokyo", "Kenya": "Nairobi"}[country]


name = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name)

tools = {"add": add, "capital": capital}
grammar = Grammar.tools(tools.values(), format="hermes", choice="required", parallel=False)

chat = [
    {"role": "system", "content": "You can call add(a, b) and capital(country)."},
    {"role": "user", "content": "What is the capital of Japan?"},
]
inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
output = model.generate(**inputs, logits_processor=[Guide(grammar, tokenizer)], max_new_tokens=200)
reply = tokenizer.decode(output[0, inputs.input_ids.shape[1] : -1])
call = json.loads(reply.removeprefix("<tool_call>").removesuffix("</tool_call>"))
print(call, "->", tools[call["name"]](**call["arguments"]))
