"""Free text with markers, tool calls and structural tags."""
