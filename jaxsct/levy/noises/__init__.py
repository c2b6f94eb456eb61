"""White Lévy noises: their exponents, densities, samples and fits."""
