"""A selector to its series and their samples.

`metrics` and `labelled` find the two kinds of series, and `planner` reads both in the same way.
"""
