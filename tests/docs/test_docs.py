"""The manual's links, keys, quoted messages and tutorial are true of the program."""

import os
import re

import pytest

from harness import CAIRN, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FILE_ENDINGS = (".safetensors", ".yaml", ".csv")


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors_of(page):
    titles = re.findall(r"(?m)^#+ (.+)", prose_of(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\(([^)]+)\)", prose_of(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES if f"({page.relative_to(ROOT)})" not in readme] == [
        ROOT / "README.md"
    ]


def test_every_key_that_a_page_names_exists(project):
    keys = set(re.findall(r"(?m)^\| `(\w+\.\w+)`", project.cairn("keys").stdout))
    sections = "|".join({key.split(".")[0] for key in keys})
    for page in PAGES:
        if page.name not in (
            "config.md",
            "extending.md",
            "CHANGELOG.md",
        ):  # They have other names too.
            named = re.findall(rf"`((?:{sections})\.\w+)[`:]", page.read_text())
            assert {name for name in named if not name.endswith(FILE_ENDINGS)} <= keys, page


def test_every_message_that_troubleshooting_quotes_is_in_the_source():
    paths = [*ROOT.glob("lib/**/*.cpp"), *ROOT.glob("lib/**/*.h")]
    source = "".join(path.read_text() for path in paths)
    source = re.sub(r'",?\s+"', "", source)
    messages = re.findall(r"(?m)^\| `(.+?)` \|", (ROOT / "docs/troubleshooting.md").read_text())
    assert len(messages) > 10
    assert [message for message in messages if message not in source] == []


def pattern_for(line):
    """Every word counts, but for numbers, sizes and paths, which differ between machines."""
    parts = []
    for word in re.sub(r"\b[KMG]?i?B\b", "0", line).split():
        differs = re.search(r"\d|/|\.(png|html)$", word)
        parts.append(".*" if word == "..." else r"\S+" if differs else re.escape(word))
    return r"(?m)^ *" + " +".join(parts)


def test_the_tutorials_commands_work_and_print_what_it_shows(project):
    (project.path / "data").symlink_to(ROOT / "data")
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text())
    assert "scripts/build.sh" in blocks.pop(0)[1]
    path = {"PATH": f"{CAIRN.parent}:{os.environ['PATH']}"}
    printed = None
    for language, text in blocks:
        if language == "sh":
            code = 2 if "# refused" in text else 0
            result = project.cairn("-ec", text, program="bash", env=path, code=code)
            printed = re.sub(r"(?m)^\d\d:\d\d:\d\d ", "", result.stdout + result.stderr)
            continue
        for line in text.splitlines():
            assert re.search(pattern_for(line), printed), (line, printed)
    assert (project.path / "preview.png").exists()
