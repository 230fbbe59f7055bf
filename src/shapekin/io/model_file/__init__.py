"""The HDF5 model file."""
