"""Memorisation, the remedies and `improve`, measured on real images."""
