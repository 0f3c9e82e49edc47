"""The way out: samples as JSON lines and by remote read, a bounded piece at a time."""
