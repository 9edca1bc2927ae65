"""What there is to see: an orchard row, and calibration targets."""
