"""Known issues and gaps: which failures they explain."""
