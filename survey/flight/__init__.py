"""What is on the SD card: each photo's position, attitude and lens."""
