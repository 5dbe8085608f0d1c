"""The manual's Python runs as written."""

import re
from pathlib import Path

import geoworld as gw

PAGE = (Path(__file__).parents[1] / "book" / "manual" / "python.md").read_text(encoding="utf-8")


def test_the_examples_run(tmp_path, monkeypatch, capsys, llama):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))
    exec(code.replace('"distilbert/distilgpt2"', "model_directory"), {"model_directory": llama})
    assert "Atlantis" in capsys.readouterr().out
    assert (tmp_path / "bergen.png").exists()
    Path("de.toml").write_text(
        re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1], encoding="utf-8"
    )
    assert (
        gw.find_wording("de", "de.toml").prompt(1, -2).startswith("Breite: 1° Nord, Länge: 2° West")
    )
