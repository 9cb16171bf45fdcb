"""A package, so that its tests can share a fixture that ends with the last of them."""
