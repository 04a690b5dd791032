"""Models that were given a way to cheat, and honest ones, against the shortcut verdict."""
