"""How chapter 14's time and memory grow from 10,000 places to 100,000, through papermill."""

import argparse
from pathlib import Path

from chapters import ROOT, measure_python, prepare_papermill
from common import print_table, use_empty_cache

from geoworld.earth import gazetteer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("row_counts", nargs="*", type=int, default=[10_000, 100_000])
    options, rows = parser.parse_args(), []
    villages = gazetteer.load_villages().drop_duplicates("name").sample(frac=1, random_state=0)
    source = ROOT / "notebooks" / "14_your_places.py"
    for row_count in options.row_counts:
        with use_empty_cache() as directory:
            places = villages.head(row_count)[["name", "country", "lat", "lon"]]
            places.to_csv(Path(directory) / "places.csv", index=False)
            arguments = prepare_papermill(
                directory, source, model=options.model, places="places.csv"
            )
            seconds, peak_gb = measure_python(directory, *arguments)
        rows.append([f"{len(places):,}", f"{seconds:.0f}", f"{peak_gb:.1f}"])
    print_table(f"Chapter 14, {options.model}", ["places", "seconds", "peak (GB)"], rows)


if __name__ == "__main__":
    main()
