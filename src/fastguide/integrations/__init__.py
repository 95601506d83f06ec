"""Adapters for the programs that run models. Each imports its host, so none loads by default."""
