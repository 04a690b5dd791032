"""The types that every other package passes around. They hold data, and neither read files nor import torch."""
