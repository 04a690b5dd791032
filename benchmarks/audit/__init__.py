"""Planted copies among real images: what `attnscope audit` and CleanVision find of them, and how fast."""
