"""``python -m geoworld``, the form that ``torchrun`` and ``accelerate launch`` can start."""

from geoworld.publish.cli import main

if __name__ == "__main__":
    main()
