"""DICOM: the headers of images, series as volumes, and a CT series for a planning system."""
