"""Drive a matcher from a decoding loop of your own."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from fastguide import mask_logits, regex_guide

name = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name)

matcher = regex_guide(r" [0-9]{1,3}(\.[0-9]{1,3}){3}", tokenizer).matcher()
step = tokenizer("The IP address of localhost is", return_tensors="pt").input_ids
cache, tokens = None, []
with torch.inference_mode():
    while not matcher.is_finished:
        result = model(step, past_key_values=cache)
        logits, cache = result.logits[:, -1], result.past_key_values
        mask_logits(logits, [matcher])
        step = logits.argmax(dim=1, keepdim=True)
        tokens.append(step.item())
        matcher.advance(tokens[-1])
print(tokenizer.decode(tokens, skip_special_tokens=True))
