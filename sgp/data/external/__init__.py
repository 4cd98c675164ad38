"""Other tools' files: their boxes and predictions, and pre-annotations for Label Studio."""
