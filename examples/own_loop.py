"""Guide a batch from a decoding loop of your own."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from fastguide import Batch, regex_guide

name = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
device = "cuda" if torch.cuda.is_available() else "cpu"
model = AutoModelForCausalLM.from_pretrained(name).to(device)

guides = {
    "The IP address of localhost is": regex_guide(r" [0-9]{1,3}(\.[0-9]{1,3}){3}", tokenizer),
    "The Second World War ended in": regex_guide(r" [12][0-9]{3}", tokenizer),
}
inputs = tokenizer(list(guides), return_tensors="pt", padding=True).to(device)
ids, attention = inputs.input_ids, inputs.attention_mask


@torch.inference_mode()
def forward(ids: torch.Tensor) -> torch.Tensor:
    """A real loop would keep the model's cache, and feed it only the new tokens."""
    padded = torch.nn.functional.pad(attention, (0, ids.shape[1] - attention.shape[1]), value=1)
    return model(ids, attention_mask=padded).logits[:, -1]


batch = Batch(guides.values(), max_tokens=20)
logits = batch.mask(forward(ids))
while not all(batch.is_finished):
    token_ids = logits.argmax(-1)
    batch.prefetch(token_ids)  # On a GPU, the tokens reach the host during the forward pass.
    ids = torch.column_stack([ids, token_ids])
    logits = batch.step(forward(ids), token_ids)

for row, status in zip(ids, batch.status, strict=True):
    print(tokenizer.decode(row, skip_special_tokens=True), f"({status})")
