"""Where the camera is on the robot."""
