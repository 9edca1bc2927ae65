"""Knowing each fruit again: where the camera looks, and which box is which fruit."""
