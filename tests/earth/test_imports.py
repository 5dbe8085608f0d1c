"""The import-time dependencies of ``earth`` and ``places``."""

import subprocess
import sys


def test_packaged_data_modules_import_no_gis_library():
    modules = ["earth.gazetteer", "earth.land", "earth.wordings", "places.loading"]
    code = f"import sys, geoworld.{', geoworld.'.join(modules)}; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "geoworld.places.loading" in imported
    assert not imported & {"cartopy", "geopandas", "pyogrio"}
