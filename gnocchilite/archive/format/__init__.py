"""The stored bytes: frames, pages, objects and manifests. See docs/internals/formats.md."""
