"""Adapters for the programs that run models. Each imports its host, so none is loaded by default."""
