"""From a cohort to a model: read, prepare, features, train, calibrate."""
