"""Drive a matcher from a decoding loop of your own."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from fastguide import mask_logits, regex_guide

name = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name)

matcher = regex_guide(r" [0-9]{1,3}(\.[0-9]{1,3}){3}", tokenizer).matcher()
ids = tokenizer("The IP address of localhost is", return_tensors="pt").input_ids
with torch.inference_mode():
    while not matcher.is_finished:
        logits = model(ids).logits[:, -1]
        mask_logits(logits, [matcher])
        token = logits.argmax(dim=1, keepdim=True)
        matcher.advance(token.item())
        ids = torch.cat([ids, token], dim=1)
print(tokenizer.decode(ids[0], skip_special_tokens=True))
