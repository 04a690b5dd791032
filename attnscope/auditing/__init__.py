"""What is wrong with a set of images, found with no model and no torch."""
