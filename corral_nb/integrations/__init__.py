"""Outside systems. Each meets the core at a seam, and none imports another. See docs/layout.md."""
