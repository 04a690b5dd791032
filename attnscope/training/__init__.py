"""Recording a training run, in the user's loop or in ours."""
