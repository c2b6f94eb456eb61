"""The distribution of a voxel's values within each class."""
