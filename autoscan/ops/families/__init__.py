"""The specs, one module per family. Every module here is imported and registers its own."""
