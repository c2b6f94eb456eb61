"""The distribution of the voxels' classes."""
