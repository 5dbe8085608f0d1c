from . import gazetteer as gazetteer
from . import land as land
from .districts import load_districts as load_districts
from .namesakes import find_ambiguous_referents as find_ambiguous_referents
from .namesakes import pair_referents as pair_referents
from .sphere import compute_distance_km as compute_distance_km
from .sphere import compute_group_centroids as compute_group_centroids
from .sphere import wrap_lon as wrap_lon
