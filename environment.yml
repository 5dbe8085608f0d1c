# From the repository's root: micromamba create -f environment.yml (or conda env create).
name: geoworld
channels:
  - conda-forge
dependencies:
  - python=3.15
  - make
  - pip
  # pip takes the pinned versions. conda-forge's bitsandbytes would pull in CUDA on any machine.
  - pip:
      - --constraint constraints.txt
      - --editable .[lab,test]
