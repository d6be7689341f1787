name: kernel-workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - gxx=13
  - nsight-compute
  - cuda-sanitizer-api
  # torch and nvcc come from pip together, which keeps their CUDA versions equal.
  - pip:
      - --editable .[lab,cluster]
