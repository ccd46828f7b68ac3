"""Installing and finding the programs that targets need. Nothing here imports TVM."""
