"""From a checkpoint, folder or name to a model with its classes and preprocessing."""
