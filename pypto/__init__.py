"""An independent implementation of the PyPTO tile language."""
