"""The third stage: turn shapes, or plain subschemas directly, into expressions."""
