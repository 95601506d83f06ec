"""Everything that imports torch or Triton. It takes seconds, so it is imported on first use."""
