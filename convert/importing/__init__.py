"""From what the user brings to a float model that runs, with a complete card."""
