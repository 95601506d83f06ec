"""Give each prompt of a batch its own guide, or none."""

from transformers import AutoModelForCausalLM, AutoTokenizer

from fastguide import GuideProcessor, choice_guide, regex_guide

name = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
model = AutoModelForCausalLM.from_pretrained(name)

guides = {
    "Is this review positive or negative? 'I loved it.'": choice_guide(
        ["positive", "negative"], tokenizer
    ),
    "In which year did the Second World War end?": regex_guide(r"[12][0-9]{3}", tokenizer),
    "Say hello.": None,
}
chats = [[{"role": "user", "content": prompt}] for prompt in guides]
inputs = tokenizer.apply_chat_template(
    chats, add_generation_prompt=True, padding=True, return_tensors="pt"
)
processor = GuideProcessor(list(guides.values()))
output = model.generate(**inputs, logits_processor=[processor], max_new_tokens=12)
for row in output[:, inputs.input_ids.shape[1] :]:
    print(tokenizer.decode(row, skip_special_tokens=True))
