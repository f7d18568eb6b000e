"""The `Robot` protocol, and one adapter for each kind of arm."""
