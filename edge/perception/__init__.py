"""The one perception path: frame, tiles, boxes, crops, classes."""
