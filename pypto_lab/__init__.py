"""The notebook workbench for PyPTO: the `%%pypto` magic, linked views and tuning."""
