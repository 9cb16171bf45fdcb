"""Which sentence matters: show each trial a random half of the documentation, and measure each part's effect."""
