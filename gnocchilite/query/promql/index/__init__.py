"""Gnocchi's metrics in memory, by the labels of their resources. See docs/architecture.md."""
