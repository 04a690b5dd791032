"""Maps as pictures, and curves and captions as plain data, for the figures, the report and the viewer alike."""
