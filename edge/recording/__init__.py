"""A run as one MCAP file. See docs/recording.md for its topics."""
