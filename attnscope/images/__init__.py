"""Finding, decoding and comparing images. Nothing here imports torch."""
