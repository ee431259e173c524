"""Data sets, training samples, crop sampling, augmentation and pseudo-labels."""
