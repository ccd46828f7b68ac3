"""Backends. Their modules are imported only inside worker processes."""
