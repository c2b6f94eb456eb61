"""From HU to attenuation, electron density and range."""
