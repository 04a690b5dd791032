"""Runs as pictures, pages and tables. Nothing here imports torch."""
