"""Model files: their cards, the runtimes that run them, and how their outputs are read."""
