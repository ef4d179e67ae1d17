"""The record of a launch, and the files that hold one."""
