"""A failing check in, a folder out."""
