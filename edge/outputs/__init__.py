"""What `detect` writes: COCO files and marked pictures."""
