"""Banks, their versions and the status of their items."""
