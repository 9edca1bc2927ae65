"""A small single-stage detector that is made for int8 on CPUs."""
