"""Training classifiers and detectors with Keras."""
