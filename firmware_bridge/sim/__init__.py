"""A controller that moves nothing, on a pseudo-terminal."""
