import csv
import io
import re
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

from flapenv.reports.page import Page
from flapenv.reports.plotted import NUMBERS, to_csv
from flapenv.reports.vector import to_svg


def labelled():
    figure = Figure((3, 2))
    axes = figure.add_subplot(xlabel="time (s)", ylabel="force (N)")
    return figure, axes


def table(figure):
    return list(csv.DictReader(io.StringIO(to_csv(figure).decode())))


def page_of(value):
    (figure, axes), page = labelled(), Page("A page")
    axes.plot([0, value])
    page.figure("lift", figure, "A caption.")
    return page


def files(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*.*")}


def test_every_kind_of_mark_gives_back_its_numbers():
    figure, axes = labelled()
    axes.plot([1, 2], [np.nan, 1 / 3], label="line")
    axes.plot([1], [2], "o", label="_line")
    axes.scatter([1, 2], [3, 4], c=[5, 6], label="scatter")
    axes.fill_between([1, 2, 3, 4], [1, np.nan, 3, 9], [5, 6, 7, 8], label="band")
    axes.errorbar([1], [2], xerr=[[0.5], [1]], yerr=0.25, capsize=2, label="errors")
    axes.barh([1], [2], 0.5, left=3, label="bar")
    axes.hist([0.5, 1.5, 1.6], [0, 1, 2], label="histogram")
    axes.axhline(7, label="level")
    axes.axvspan(2, 3, label="span")
    axes.imshow([[1], [2]], extent=(0, 2, 0, 4), label="image")
    mesh = axes.pcolormesh([0, 2, 4], [0, 2], [[7, 8]], label="mesh")
    figure.colorbar(mesh, label="power (W)")
    axes.hexbin([1, 1, 3], [2, 2, 4], gridsize=2, mincnt=1, label="hexagons")
    found = {}
    for row in table(figure):
        assert (row["panel"], row["x_label"], row["y_label"]) == ("1", "time (s)", "force (N)")
        assert row["value_label"] == "power (W)" * bool(row["value"])
        numbers = {name: pytest.approx(float(row[name])) for name in NUMBERS if row[name]}
        found.setdefault(row["series"], []).append(numbers)
    assert found == {
        "line": [{"x": 1}, {"x": 2, "y": 1 / 3}],
        "line 2": [{"x": 1, "y": 2}],
        "scatter": [{"x": 1, "y": 3, "value": 5}, {"x": 2, "y": 4, "value": 6}],
        "band": [
            {"x": x, "y_low": a, "y_high": b} for x, a, b in [(1, 1, 5), (3, 3, 7), (4, 8, 9)]
        ],
        "errors": [{"x": 1, "y": 2, "x_low": 0.5, "x_high": 2, "y_low": 1.75, "y_high": 2.25}],
        "bar": [{"x": 2, "y": 1, "x_low": 3, "x_high": 5, "y_low": 0.75, "y_high": 1.25}],
        "histogram": [
            {"x": n - 0.5, "y": n, "x_low": n - 1, "x_high": n, "y_low": 0, "y_high": n}
            for n in (1, 2)
        ],
        "level": [{"y": 7}],
        "span": [{"x_low": 2, "x_high": 3}],
        "image": [{"x": 1, "y": 3, "value": 1}, {"x": 1, "y": 1, "value": 2}],
        "mesh": [{"x": 1, "y": 1, "value": 7}, {"x": 3, "y": 1, "value": 8}],
        "hexagons": [{"x": 1, "y": 2, "value": 2}, {"x": 3, "y": 4, "value": 1}],
    }
    axes.stairs([1, 2])
    with pytest.raises(TypeError, match="StepPatch"):
        to_csv(figure)


def test_a_users_text_stays_text():
    name, figure = '=1+1,"$\\x$"<b>\x01\u7ffc', Figure((3, 2))
    upper, lower = figure.subplots(2, sharex=True)
    upper.plot([-1], [name], label=name)
    upper.set_title(name, loc="left")
    lower.set_xlabel(name)
    figure.legend()
    (row,) = table(figure)
    assert (row["series"], row["x_label"], row["y"], row["x"]) == (*[f"'{name}"] * 3, "-1")
    texts = [each.text for each in ElementTree.fromstring(to_svg(figure)).findall(".//{*}text")]
    assert texts.count(name.replace("\x01", "")) == 4


def test_a_dense_plot_is_small_and_repeats_exactly():
    def drawn():
        figure, axes = labelled()
        axes.plot(*np.random.default_rng(0).normal(size=(2, 20_000)), ".")
        return to_svg(figure)

    svg = drawn()
    assert svg == drawn() and len(svg) < 100_000 and b">force (N)</text>" in svg


def test_plots_lie_beside_the_page_and_only_unedited_ones_are_replaced(tmp_path):
    path, first, second = tmp_path / "a #1.html", page_of(1), page_of(2)

    def links():
        return [unquote(link) for link in re.findall('href="([^"#]*)"', path.read_text())]

    first.write(path)
    old = files(tmp_path)
    assert links() == ["a #1-plots/lift.svg", "a #1-plots/lift.csv"]
    with pytest.raises(FileExistsError):
        second.write(path)
    assert files(tmp_path) == old
    second.write(path, replace=True)
    new = files(tmp_path)
    assert new.keys() == old.keys() == {path.name, *links()}
    assert all(new[name] != old[name] for name in new)

    (tmp_path / "a #1-plots/lift.svg").write_text("retouched for a paper")
    kept = files(tmp_path / "a #1-plots")
    for page in (first, second):
        page.write(path, replace=True)
        assert links()[0] == "a #1-plots-2/lift.svg" and files(tmp_path / "a #1-plots") == kept


def test_a_failed_write_leaves_the_old_page_and_its_plots(tmp_path):
    path, page = page_of(1).write(tmp_path / "a.html"), page_of(2)
    old = files(tmp_path)
    page.figure("lift", labelled()[0], "A second plot of that name cannot be saved.")
    with pytest.raises(FileExistsError):
        page.write(path, replace=True)
    assert files(tmp_path) == old
