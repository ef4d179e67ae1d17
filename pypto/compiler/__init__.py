"""Turns a Program into a Plan for one target. `driver.compile_program` runs the passes."""
