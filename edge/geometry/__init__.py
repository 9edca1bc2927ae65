"""From pixels to millimetres in the arm's frame."""
