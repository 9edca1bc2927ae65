"""Made-up scenes and their truth: an orchard, a robot that drives past it, and the demo."""
