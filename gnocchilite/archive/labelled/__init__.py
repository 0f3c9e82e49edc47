"""Labelled series: an index and samples under 128-bit keys, in the same sacks and commits as metrics."""
