"""Finding, decoding, identifying and comparing images. Nothing here imports torch."""
