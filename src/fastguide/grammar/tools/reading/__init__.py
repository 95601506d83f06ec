"""Reading a reply back, from the same descriptions of families and styles that write it.

The text is known to be in the grammar, or to be the start of such a text. So wherever something
that must come is missing, the text has ended there, and a reader returns what it has so far.
"""
