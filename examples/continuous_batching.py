"""Use transformers' continuous batching, with a guide for each request, or none."""

from transformers import AutoModelForCausalLM, AutoTokenizer, ContinuousBatchingConfig

from fastguide import choice_guide, regex_guide
from fastguide.integrations.transformers import generate_batch

name = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")

guides = {
    "'I loved it.' This review is": choice_guide([" positive", " negative"], tokenizer),
    "The Second World War ended in ": regex_guide(r"[12][0-9]{3}", tokenizer),
    "Once upon a": None,
}
outputs = generate_batch(
    model,
    [tokenizer.encode(prompt) for prompt in guides],
    list(guides.values()),
    max_new_tokens=6,
    continuous_batching_config=ContinuousBatchingConfig(num_blocks=16, max_batch_tokens=64),
)
for output in outputs.values():
    print(tokenizer.decode(output.prompt_ids + output.generated_tokens, skip_special_tokens=True))
