"""The guidance time of a step in each host, beside other engines."""
