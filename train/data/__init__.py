"""From a dataset to what is learnt from: labels, pictures, groups and splits."""
