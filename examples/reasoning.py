"""Let a model think in free text, for a while, and then answer in JSON."""

from pydantic import BaseModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from fastguide import Grammar, Guide


class Answer(BaseModel):
    is_prime: bool


name = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name)

thinking = Grammar.marker("<think>") + Grammar.text(until="</think>", max_length=80)
guide = Guide(thinking + Grammar.regex("\n{0,2}") + Grammar.json(Answer), tokenizer)

chat = [{"role": "user", "content": "Is 7 prime? Think first, then answer in JSON."}]
inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
output = model.generate(**inputs, logits_processor=[guide], max_new_tokens=400)
reply = tokenizer.decode(output[0, inputs.input_ids.shape[1] : -1])
print(repr(Answer.model_validate_json(reply.partition("</think>")[2])))
