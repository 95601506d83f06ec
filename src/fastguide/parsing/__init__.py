"""Reading a text back: the value that it stands for, or where it leaves its grammar."""
