"""The convolutional gate: its U-Net, what it sees of a scan, and its training."""
