"""The expressions that every front end produces and the automaton loads."""
