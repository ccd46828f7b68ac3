"""What the backends that run on an OpenCL driver share. Nothing here imports TVM."""
