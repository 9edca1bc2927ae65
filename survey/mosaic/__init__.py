"""Surveying a GeoTIFF orthomosaic."""
