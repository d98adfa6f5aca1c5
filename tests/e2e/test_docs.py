"""The manual against itself, the program's options and the messages in the source."""

import re
from pathlib import Path

from tests.support.paths import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
STRING = r'"((?:[^"\\\n]|\\.)*)"'


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def local_links(page: Path) -> list[str]:
    links = re.findall(r'(?:\]\(|<img src=")([^)" ]+)[)"]', re.sub(r"`[^`\n]*`", "", prose(page)))
    return [link for link in links if "://" not in link]


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for link in local_links(page):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            if not target.exists() or anchor and anchor not in anchors(target):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_links_lead_only_to_what_is_installed_with_the_manual():
    targets = {(page.parent / link.partition("#")[0]).resolve() for page in PAGES for link in local_links(page)}
    assert {path.relative_to(ROOT).parts[0] for path in targets if path.parent != ROOT and path != ROOT} == {
        "docs",
        "examples",
    }


def test_the_readme_lists_every_page():
    listed = {ROOT / link for link in local_links(ROOT / "README.md")}
    assert {page.name for page in PAGES if page not in listed} == {"README.md"}


def test_the_manual_has_every_command_and_option(sluice):
    commands = re.findall(r"^  (\w+)", sluice.run("--help").stdout.split("Subcommands:")[1], re.MULTILINE)
    assert "serve" in commands
    usage = (ROOT / "docs/usage.md").read_text()
    assert [command for command in commands if not re.search(rf"`{command}\b", usage)] == []

    helps = "".join(sluice.run(command, "--help").stdout for command in commands)
    options = set(re.findall(r"^ {2,4}(--[\w-]+)", helps, re.MULTILINE))
    assert "--memory" in options
    documented = {option for page in ROOT.glob("docs/*.md") for option in re.findall(r"--[\w-]+", page.read_text())}
    assert options - documented == set()


def test_the_messages_of_troubleshooting_are_in_the_source():
    files = [path for folder in ("src", "python") for path in (ROOT / folder).rglob("*")]
    source = "\n".join(path.read_text() for path in files if path.suffix in (".cpp", ".h", ".py"))
    # C++ joins neighbouring strings.
    strings = "\n".join(re.findall(STRING, re.sub(r'"\n\s*"', "", source)))
    messages = re.findall(r"^### `(.*)`$", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    assert messages
    patterns = {message: ".*".join(map(re.escape, message.split("…"))) for message in messages}
    assert [message for message, pattern in patterns.items() if not re.search(pattern, strings)] == []
