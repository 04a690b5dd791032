"""The study behind the diagnosis: `run` trains, `score` judges."""
