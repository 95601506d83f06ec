"""The first stage: read a schema as JSON, and find the target and draft of each reference."""
