"""Have a model call one of some Python functions, with arguments of the right types."""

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
guide = Guide(grammar, tokenizer)
output = model.generate(**inputs, logits_processor=[guide], max_new_tokens=200)
(call,) = guide.parse(tokenizer.decode(output[0, inputs.input_ids.shape[1] : -1])).calls
print(call.name, call.arguments, "->", tools[call.name](**call.arguments))
