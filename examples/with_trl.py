"""GRPO in TRL, where rollouts are both sampled and scored under a grammar. It needs `trl`."""

import tempfile

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from fastguide import Generator, choice_guide, masked_log_probs

name = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
tokenizer = AutoTokenizer.from_pretrained(name)
guide = choice_guide(
    ["Red", "Green", "Blue"], tokenizer, eos_token_ids=model.generation_config.eos_token_id
)
generator = Generator(model, tokenizer)


def rollouts(prompts, trainer):
    was_training = model.training
    model.eval()
    options = {"temperature": trainer.temperature, "top_k": 0, "top_p": 1.0, "repair": False}
    results = generator.generate(prompts, guide, repetition_penalty=1.0, **options)
    model.train(was_training)
    return {
        "prompt_ids": [each.prompt_ids for each in results],
        "completion_ids": [each.token_ids for each in results],
        "logprobs": None,
    }


class GuidedTrainer(GRPOTrainer):
    def _get_per_token_logps_and_entropies(
        self, model, input_ids, attention_mask, logits_to_keep, *args, **kwargs
    ):
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        logits = model(**inputs, logits_to_keep=logits_to_keep + 1).logits[:, :-1]
        token_ids = input_ids.masked_fill(attention_mask == 0, -100)[:, -logits_to_keep:]
        log_probs = masked_log_probs(logits, token_ids, guide, temperature=self.temperature)
        # For TRL's logs: on average, a sample's negative log-probability is the entropy.
        return log_probs, -log_probs.detach(), None


def reward(completions, **_):
    return [float(each[0]["content"] == "Green") for each in completions]


chat = [{"role": "user", "content": "Name a colour."}]
print(f"before: {generator.classify(chat, ['Red', 'Green', 'Blue'])['Green']:.2f}")
with tempfile.TemporaryDirectory() as folder:
    config = GRPOConfig(
        folder,
        max_steps=4,
        learning_rate=2e-5,
        bf16=False,
        save_strategy="no",
        report_to="none",
        use_cpu=not torch.cuda.is_available(),
    )
    data = Dataset.from_list([{"prompt": chat}] * 8)
    GuidedTrainer(
        model, reward, config, data, processing_class=tokenizer, rollout_func=rollouts
    ).train()
model.eval()
print(f"after: {generator.classify(chat, ['Red', 'Green', 'Blue'])['Green']:.2f}")
