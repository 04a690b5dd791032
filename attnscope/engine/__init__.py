"""Running a model on images to get attention, class maps and their metrics."""
