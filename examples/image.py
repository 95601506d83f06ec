"""Get a typed value about an image from a vision model. It needs pillow."""

from typing import Literal

from PIL import Image, ImageDraw
from pydantic import BaseModel
from transformers import AutoModelForImageTextToText, AutoProcessor

from fastguide import Generator


class Figure(BaseModel):
    shape: Literal["circle", "square", "triangle"]
    color: Literal["red", "green", "blue"]


image = Image.new("RGB", (128, 128), "white")
ImageDraw.Draw(image).ellipse((16, 16, 112, 112), fill="red")

name = "HuggingFaceTB/SmolVLM-256M-Instruct"
processor = AutoProcessor.from_pretrained(name, do_image_splitting=False)
model = AutoModelForImageTextToText.from_pretrained(name, dtype="float32")

content = [
    {"type": "image", "image": image},
    {"type": "text", "text": "Give the shape and its color as JSON."},
]
print(repr(Generator(model, processor)([{"role": "user", "content": content}], Figure)))
