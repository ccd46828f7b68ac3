"""What differs between a build and its base, and which items that can affect."""
