"""Noticing where a mask has forced a date or a number against the model, and putting it right."""
