"""What users hold, `Guide`, `Matcher`, `Batch` and `Drafter`, and the rows that those stand on."""
