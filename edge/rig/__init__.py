"""The rig file, which describes one machine. See docs/rig-file.md."""
