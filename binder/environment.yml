# PyPI's torch for Linux brings gigabytes of CUDA, so the CPU build comes from conda-forge.
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - pytorch-cpu>=2.10
