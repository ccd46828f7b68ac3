"""Each runner supplies the engine with cases: scans, models, low-level IR, node tests."""
