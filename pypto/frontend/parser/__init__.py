"""The module path under which Huawei's programs import the kernel class."""
