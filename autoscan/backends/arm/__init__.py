"""What the backends that run in an AArch64 guest share."""
