"""Deciding how a graph is held in 8 bits. One plan serves both output formats."""
