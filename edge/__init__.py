"""What runs on the robot: sources, models, perception, tracking and decisions."""
