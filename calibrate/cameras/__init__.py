"""Lenses and stereo pairs, from photos of a printed board."""
