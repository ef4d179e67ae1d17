"""Each back end runs a Plan. None imports another."""
