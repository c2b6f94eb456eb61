"""A DICOM node: receiving images on to disk, and sending series on. pynetdicom does the talking."""
