"""Every form in which images arrive, read as the model takes them."""
