import re
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml

from unigym.loggers.charts import Line, render_line_chart
from unigym.loggers.curves import Curve
from unigym.loggers.logger import Logger


def make_run(directory, mean_return, evaluations=(), behavior="agent", **settings):
    directory.mkdir(parents=True)
    settings = {"name": directory.name, "seed": len(list(directory.parent.iterdir())), **settings}
    (directory / "config.yaml").write_text(yaml.safe_dump(settings))
    logger = Logger(directory, settings, total_steps=None)
    if mean_return is not None:
        logger.log_episodes(behavior, 10, np.array([mean_return]), np.array([10]))
    for steps, value in enumerate(evaluations):
        logger.log_metrics(behavior, steps, {"evaluation/return": value, "loss/critic": 0.5})
    logger.close(
        {
            "steps": 12345,
            "episodes": 1,
            "seconds": 2.0,
            "stopped_by": "steps",
            "behaviors": {behavior: {"mean_return": mean_return, "best_return": None}},
            "time": {"learning": 1.5, "environment": 0.5},
        }
    )
    return directory


def test_report_is_complete_self_contained_and_escaped(tmp_path):
    run = make_run(tmp_path / "a", 17.5, [3.0, 21.25], behavior="<script>", note="<img src=x> $body")
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "<td>&lt;script&gt;</td><td>17.5</td><td></td><td>21.25</td>" in page
    assert "<td>learning</td><td>1.50 s</td><td>75%</td>" in page
    assert "&lt;img src=x&gt; $body" in page
    titles = ["Training return", "Evaluation return", "loss/critic", "episode/length"]
    assert re.findall("<figcaption>(.*?)<", page) == titles
    assert not re.search("<script|<img|<link|http|url\\(", page)


def test_run_without_episodes_has_empty_cells(tmp_path):
    run = make_run(tmp_path / "a", None)
    assert "<td>agent</td><td></td><td></td><td></td>" in (run / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("values", [[0], [5, 5], [-1e-40, 1e-40], [1e299, -1e299], [1, np.nan, np.inf], [1e9, 1e9 + 1]])
def test_markers_stay_inside_the_chart(values):
    steps = np.arange(len(values))
    chart = ElementTree.fromstring(
        render_line_chart([Line("a", 0, Curve(steps, steps, np.array(values), 0))], 300, 200)
    )
    markers = [(float(marker.get("cx")), float(marker.get("cy"))) for marker in chart.iter("circle")]
    assert len(markers) == np.isfinite(values).sum()
    assert all(0 <= x <= 300 and 0 <= y <= 200 for x, y in markers)


def test_findings_scores_and_distributions_are_shown_and_escaped(tmp_path):
    action = {"name": "<b>", "bounds": [-2, 2], "initial": [0.5, 0.5], "recent": [0, 1]}
    summary = {
        "steps": 10,
        "episodes": 1,
        "seconds": 1,
        "stopped_by": "steps",
        "behaviors": {"agent": {"mean_return": 3, "best_return": 4, "standard_error": 0.25, "episode_count": 80}},
        "findings": [{"code": "constant_reward", "behavior": "<i>", "step": 1234, "message": "<script>"}],
        "distributions": {"agent": {"actions": [action], "observations": []}},
    }
    Logger(tmp_path, {}, total_steps=None).close(summary)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.findall("<h2>(.*?)<", page) == ["Findings", "Results", "What the policy does"]
    assert "<b>Constant reward</b><span>&lt;i&gt;, step 1,234</span><p>&lt;script&gt;</p>" in page
    assert "<td>agent</td><td>3</td><td>0.25</td><td>80</td><td>4</td>" in page
    tooltips = ["-1: 50.0% at the start", "1: 50.0% at the start", "1: 100.0% at the end"]
    assert re.findall("<rect[^>]*><title>(.*?)<", page) == tooltips
