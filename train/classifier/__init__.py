"""Maturity classifiers: a head on a frozen backbone, then fine-tuning."""
