"""Live cameras. `live.py` keeps any of them running; the others each open one kind."""
