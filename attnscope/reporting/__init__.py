"""Runs as pages, tables and files to share. Nothing here imports torch."""
