"""What each token does inside a lexeme, cached for all the grammars on a vocabulary."""
