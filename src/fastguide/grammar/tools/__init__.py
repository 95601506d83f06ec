"""Tool calls and structural tags."""
