from . import scoreboard as scoreboard
from .chapter import Chapter as Chapter
from .formats import Number as Number
from .formats import format_csv as format_csv
from .formats import format_degrees as format_degrees
