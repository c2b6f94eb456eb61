"""Raw MRI scans, their trajectories, and point-spread functions."""
