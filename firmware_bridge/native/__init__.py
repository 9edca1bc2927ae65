"""ripeline's own protocol, described in docs/protocol.md."""
