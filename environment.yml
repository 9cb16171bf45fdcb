# From the project's folder: conda env create -f environment.yml
name: corral-nb
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      - ".[chem]"
