"""Measuring candidates against the float model, and choosing one."""
