"""What the methods are told about a patient's voxels."""
