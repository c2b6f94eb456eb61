"""From a fitted method and a patient's scan to maps, intervals and samples."""
