"""Controllers that do not speak the native protocol."""
