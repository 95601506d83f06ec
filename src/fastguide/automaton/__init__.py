"""The lazy automaton: a state is an interned expression, and a transition is its derivative."""
