"""Random whole programs, and the checks that every way of running one agrees."""
