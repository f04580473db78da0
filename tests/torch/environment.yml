# The oldest Python and PyTorch that the package supports.
name: davit-torch
channels:
  - conda-forge
dependencies:
  - python=3.10
  - pytorch-cpu=2.9.1
  - onnxscript
  - ml_dtypes
  - pytest
