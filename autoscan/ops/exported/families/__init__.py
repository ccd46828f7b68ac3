"""One module for each kind of block."""
