"""The run folder. The only package that imports h5py."""
