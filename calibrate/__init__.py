"""All that is measured from data: datasets, metrics, thresholds and calibrations."""
