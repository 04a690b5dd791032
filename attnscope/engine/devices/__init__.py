"""Choosing a device, keeping it fed, and working across processes."""
