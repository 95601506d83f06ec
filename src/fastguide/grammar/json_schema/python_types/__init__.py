"""From a Python type to a schema that admits only what pydantic accepts."""
