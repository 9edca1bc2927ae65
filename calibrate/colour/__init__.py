"""Colour correction, from a photo of a colour card."""
