"""Get JSON about an image from a vision model. It needs pillow."""

from typing import Literal

from PIL import Image, ImageDraw
from pydantic import BaseModel
from transformers import AutoModelForImageTextToText, AutoProcessor

from fastguide import json_guide


class Figure(BaseModel):
    shape: Literal["circle", "square", "triangle"]
    color: Literal["red", "green", "blue"]


image = Image.new("RGB", (128, 128), "white")
ImageDraw.Draw(image).ellipse((16, 16, 112, 112), fill="red")

name = "HuggingFaceTB/SmolVLM-256M-Instruct"
processor = AutoProcessor.from_pretrained(name, do_image_splitting=False)
model = AutoModelForImageTextToText.from_pretrained(name, dtype="float32")

content = [{"type": "image"}, {"type": "text", "text": "Give the shape and its color as JSON."}]
chat = [{"role": "user", "content": content}]
prompt = processor.apply_chat_template(chat, add_generation_prompt=True)
inputs = processor(text=prompt, images=[image], return_tensors="pt")

stop_ids = model.generation_config.eos_token_id
guide = json_guide(Figure, processor, whitespace="spaced", eos_token_ids=stop_ids)
output = model.generate(**inputs, logits_processor=[guide], max_new_tokens=100)
print(processor.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True))
