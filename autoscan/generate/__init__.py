"""Drawing programs, choosing among them by their features, and making them test cases."""
