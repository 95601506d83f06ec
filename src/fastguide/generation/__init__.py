"""Running a transformers model under guides: the `Generator`, and the decoding loop behind it."""
