"""The tensor IR: what a kernel means, independent of any target."""
