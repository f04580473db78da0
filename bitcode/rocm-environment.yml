# What builds the ROCm device libraries from their source. ROCm 6.4 to 7.1 are written for this LLVM.
name: davit-rocm
channels:
  - conda-forge
dependencies:
  - llvmdev=20
  - clang=20
  - cmake=3.31
  - make
  - zlib
  - zstd
