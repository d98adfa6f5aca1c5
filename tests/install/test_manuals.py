"""The installed man page and completions, read by man and by the shells themselves."""

import re

import pytest

# Types a line and Tab into an interactive shell, and prints the arguments that the line then has.
TYPE = r"""
zmodload zsh/zpty
zpty shell ${=1}
zpty -w shell "$2; sluice() { echo RESULT=\$* :END; }"
zpty -w shell "$3"$'\t'
zpty -r shell text '*RESULT=[a-z]* :END*'
print -r -- ${${text##*RESULT=}%% :END*}
"""
LINES = [
    ("sluice ser", "serve"),
    ("sluice serve de", "serve demo"),
    ("sluice serve demo --allowed-o", "serve demo --allowed-origin"),
    ("sluice chat demo --device cu", "chat demo --device cuda"),
    ("sluice chat demo --draft ng", "chat demo --draft ngram"),
    ("sluice launch clau", "launch claude"),
    ("sluice score demo --id", "score demo --ids"),
    ("sluice score demo --ids FOLDER/to", "score demo --ids FOLDER/tokens.txt"),
]


@pytest.fixture(scope="module")
def options(prefix, run):
    """Of each command, as its --help lists them."""
    program = prefix / "bin/sluice"
    commands = re.findall(r"^  (\w+)", run(program, "--help").split("Subcommands:")[1], re.MULTILINE)
    assert {"chat", "serve", "pull"} <= set(commands)
    return {
        name: set(re.findall(r"^ {2,4}(?:-h,)?(--[\w-]+)", run(program, name, "--help"), re.M)) for name in commands
    }


def test_the_man_page_has_every_option(prefix, run, options):
    page = prefix / "share/man/man1/sluice.1"
    assert run("sh", "-c", f"groff -man -ww -z {page} 2>&1") == ""
    text = run("groff", "-man", "-Tascii", "-P-cbou", page)
    for command, names in options.items():
        section = re.search(rf"^   sluice {command}\b.*?(?=^ {{0,3}}\S)", text, re.MULTILINE | re.DOTALL)[0]
        assert set(re.findall(r"^ {7}(--[\w-]+)", section, re.MULTILINE)) == names


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_tab_completes(prefix, run, tmp_path, shell):
    (tmp_path / "tokens.txt").touch()
    for line, expected in [[text.replace("FOLDER", str(tmp_path)) for text in pair] for pair in LINES]:
        if shell == "fish":
            script = f"source {prefix}/share/fish/vendor_completions.d/sluice.fish; complete -C '{line}'"
            best = run("fish", "-c", script, HOME=tmp_path).split()[0]
            assert best == expected.split()[-1]
            continue
        start, load = {
            "bash": ("bash --norc -i", f"source {prefix}/share/bash-completion/completions/sluice.bash"),
            "zsh": ("zsh -f -i", f"fpath+=({prefix}/share/zsh/site-functions); autoload compinit; compinit -u"),
        }[shell]
        typing = ("timeout", 60, "zsh", "-f", "-c", TYPE, "zsh")
        assert run(*typing, start, load, line, HOME=tmp_path, TERM="xterm").strip() == expected
