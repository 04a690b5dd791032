"""`train`, and the Recorder as a callback of other trainers."""
