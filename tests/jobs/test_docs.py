"""The documented examples run, and hold what they assert."""

import re
import runpy

import matplotlib
import pytest
from checkout import ROOT

from pipeline.config import Config
from pipeline.config.section import Section

DOCS = ROOT / "docs"


@pytest.fixture(autouse=True)
def offscreen(tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("example", sorted(DOCS.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(example, tmp_path):
    runpy.run_path(str(example))
    assert (tmp_path / f"{example.stem}.png").stat().st_size > 5000
    assert f"examples/{example.name}" in (DOCS / "examples.md").read_text()


def test_the_python_pages_snippets(tmp_path):
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/data").symlink_to(DOCS.parent / "configs/data")
    (tmp_path / "configs/flight_delays.yaml").write_text(
        (DOCS.parent / "configs/flight_delays.yaml").read_text()
    )
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL):
        if "density_flow" not in snippet:  # The flow has tests of its own, with a server.
            exec(snippet, names)
    assert names["model"].n_features_in_ == 2


def test_every_key_is_documented():
    page = (DOCS / "config.md").read_text()
    sections = [kind for kind in Section.__subclasses__() if kind is not Config]
    assert [key for kind in sections for key in kind.model_fields if f"| `{key}`" not in page] == []
