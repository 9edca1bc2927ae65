"""Drawing balls and flat cut-outs through a real lens model, with depth."""
