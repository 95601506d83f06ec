"""SQL that can name only the given tables, and only their own columns."""

import sqlite3

from transformers import AutoModelForCausalLM, AutoTokenizer

from fastguide import Generator, Grammar

TABLES = {"cities": ["name", "country", "population"], "rivers": ["name", "length"]}

GRAMMAR = r"""
query{table, column}: "SELECT " column (", " column)~0..2 " FROM " table filter{column}? ";"
filter{column}: " WHERE " column (" = " | " < " | " > ") (/[0-9]{1,9}/ | /'[A-Za-z ]{1,20}'/)
"""
GRAMMAR += "start: " + " | ".join(f'query{{"{table}", {table}}}' for table in TABLES) + "\n"
for table, columns in TABLES.items():
    GRAMMAR += f"{table}: " + " | ".join(f'"{column}"' for column in columns) + "\n"

name = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name)

prompt = f"Tables: {TABLES}. Write SQL for rivers longer than 1000."
query = Generator(model, tokenizer)(prompt, Grammar.lark(GRAMMAR))

database = sqlite3.connect(":memory:")
for table, columns in TABLES.items():
    database.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
database.execute(query)  # It would raise for an unknown table or column.
print(query)
