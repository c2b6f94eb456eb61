"""Tables of text and numbers: spreadsheets, matrices and calibration curves."""
