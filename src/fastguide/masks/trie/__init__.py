"""Running the automaton over the token trie."""
