"""What lies under the fruit on the map: zones, coverage and the backdrop."""
