format: jb-book
root: book/index
parts:
  - caption: Probing for coordinates
    numbered: 1
    chapters:
      - file: notebooks/01_setup
      - file: notebooks/02_world_scale
      - file: notebooks/03_city_scale
      - file: notebooks/04_error_structure
      - file: notebooks/05_name_ambiguity
  - caption: Controls and readouts
    numbered: 1
    chapters:
      - file: notebooks/06_controls
      - file: notebooks/07_sharper_readouts
  - caption: Land or water
    numbered: 1
    chapters:
      - file: notebooks/08_land_or_water
      - file: notebooks/09_hidden_map
      - file: notebooks/10_language_symmetry
  - caption: Inside the representation
    numbered: 1
    chapters:
      - file: notebooks/11_geometry
      - file: notebooks/12_superposition
      - file: notebooks/13_causality
  - caption: Beyond this run
    numbered: 1
    chapters:
      - file: notebooks/14_your_places
      - file: notebooks/15_scoreboard
  - caption: Closing
    chapters:
      - file: book/atlas
      - file: book/limits
      - file: book/references
  - caption: Manual
    chapters:
      - file: book/manual/running
      - file: book/manual/models
      - file: book/manual/places
      - file: book/manual/python
      - file: book/manual/storage
      - file: book/manual/performance
      - file: book/manual/contributing
