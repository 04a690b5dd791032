"""Pure functions from arrays to arrays. Nothing here imports torch."""
