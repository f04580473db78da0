# A spirv-val that knows today's rules, as a distribution's may not.
name: davit-spirv
channels:
  - conda-forge
dependencies:
  - spirv-tools>=2026
