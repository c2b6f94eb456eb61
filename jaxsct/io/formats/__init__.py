"""The file formats of volumes, arrays and pictures."""

KEY = "jaxsct"
"""What every format's header calls the record of a volume's provenance."""
