"""Connected sidecars, and what is pushed to them."""
