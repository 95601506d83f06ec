"""Requests whose outputs are short, each with a check that shares no code with the engine."""

import json
import re

import jsonschema
import lark

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 6},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
    },
    "required": ["name", "age"],
    "additionalProperties": False,
}
SUM = 'start: "(" DIGIT ("+" DIGIT)~1..2 ")"\nDIGIT: /[0-9]/'
PAIR = 'root ::= "<" [a-c] "," [x-z] ">"'
CHOICES = ["foo", "bar", "baz", "buzz"]


def fits(schema):
    return lambda text: jsonschema.Draft202012Validator(schema).is_valid(json.loads(text))


CASES = [
    ("json", PERSON, fits(PERSON)),
    ("regex", "[0-9]{3}-[a-f]{4}", re.compile("[0-9]{3}-[a-f]{4}").fullmatch),
    ("choice", CHOICES, CHOICES.__contains__),
    ("grammar", SUM, lark.Lark(SUM).parse),
    ("grammar", PAIR, re.compile("<[a-c],[x-z]>").fullmatch),
]

TRIP = {
    "type": "object",
    "properties": {
        "traveller": {"type": "string"},
        "destination": {"type": "string"},
        "number_of_nights": {"type": "integer"},
    },
    "required": ["traveller", "destination", "number_of_nights"],
    "additionalProperties": False,
}
TRIPS = [
    "Marta Kowalczyk stays in Buenos Aires for 12 nights.",
    "Book 3 nights in Kuala Lumpur for Daniel Okafor.",
    "Priya Raman is off to Reykjavik, for 5 nights.",
]


def trip_prompt(tokenizer, text):
    chat = [{"role": "user", "content": f"{text} Give the trip as JSON."}]
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
