"""The file formats of volumes, arrays and pictures."""
