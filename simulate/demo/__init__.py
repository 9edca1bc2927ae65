"""`ripeline demo`: the whole line on the simulated orchard, and its page and video."""
