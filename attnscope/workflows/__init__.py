"""The jobs that users start, from a model and images to a run. Each writes its steps through `step.record_step`."""
