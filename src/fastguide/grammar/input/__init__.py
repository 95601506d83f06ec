"""What every front end needs for its users' input: reading, bounding and explaining it."""
