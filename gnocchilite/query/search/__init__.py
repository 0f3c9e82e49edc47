"""Find resources, metrics and labelled series by words, the best fit first."""
