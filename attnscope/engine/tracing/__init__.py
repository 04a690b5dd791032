"""Following a forward pass: where attention is computed, and which part of which image each value stands for."""
