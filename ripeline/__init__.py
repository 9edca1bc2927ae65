"""Fruit detection and maturity models on harvest robots and UAV images."""
