"""What the chat page makes of a model's text: Markdown, formulas and code."""

import pytest
from playwright.sync_api import expect

from tests.support.chat_page import CODE, SAMPLE


def test_markdown_is_rendered_and_code_is_copied_exactly(open_tab, speaker):
    tab = open_tab(speaker(["hmm", "</think>", "\n\n", SAMPLE[:150], SAMPLE[150:]]).url)
    text = tab.ask("Explain.").locator(".answer")
    expect(text.locator("h2")).to_have_text("Reading experts from disk")
    expect(text.locator("strong, em, del, p > code")).to_have_text(["a few", "each", "a < b && c", "tape"])
    expect(text.locator("a").first).to_have_attribute("href", "https://example.org/a?b=1&c=2")
    expect(text.locator("li", has_text="☑ Tell").locator("a")).to_have_attribute("href", "mailto:ada@example.org")
    expect(text.locator("ol[start='3'] > li > ul > li")).to_have_count(2)
    expect(text.locator("td.right")).to_have_text("18 GB")
    expect(text.locator("blockquote")).to_have_text("A miss costs one read.")
    text.get_by_role("button", name="Copy").click()
    expect(tab.button("Copy code")).to_have_text("Copied")
    assert tab.clipboard() == CODE


def test_formulas_are_typeset_from_every_character(tab):
    formulas = [
        (r"\(", r"a*b*c + \{x_1\}_{i} \, y_2", r"\)"),
        ("$", r"a^* = b^* \; \|v\| < 1 > f'(x) \text{ www.a.org }", "$"),
        ("$$", "\n" r"\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix}" "\n- x\n=\n", "$$"),
        (r"\[", "\n" r"a_* \\[2pt] b_*" "\n\n", r"\]"),
        ("", r"\begin{align*} a \\ b \end{align*}", ""),
    ]
    lines = [f"So {''.join(formula)} holds." for formula in formulas]
    text = tab.show_markdown("\n\n".join([*lines, "> $$\n> q\n> $$", "2*3*4 and x**2 + (y+1)**2"]))
    assert text.locator("math annotation").all_text_contents() == [*(tex for _, tex, _ in formulas), "\n q\n "]
    assert text.locator(".formula.display").count() == 4
    assert text.locator("em, strong, li, h1, a").count() == 0
    expect(text.locator("p").last).to_have_text("2*3*4 and x**2 + (y+1)**2")
    assert tab.page.evaluate("document.fonts.load('italic 1em KaTeX_Math').then((fonts) => fonts.length)") == 1


def test_formulas_that_link_load_loop_or_are_wrong_stay_text(tab):
    formulas = [
        r"$\href{javascript:void(0)}{x}$",
        r"$\includegraphics{/status}$",
        r"$\htmlStyle{position:fixed}{x}$",
        r"$\def\a{x}\edef\a{\a\a}\a$",
        r"\begin{alignat}{999999999} a \end{alignat}",
        r"$\frac{<img src=x>$",
        "$" + r"\hat{" * 40 + "x" + "}^2" * 40 + "$",
        "$" + r"\bf " * 900 + "x$",
    ]
    text = tab.show_markdown("\n\n".join([*formulas, r"$\text{<b>x</b>}\kern-900em\rule{900em}{900em}$"]))
    assert text.locator(".plain").all_text_contents() == formulas
    expect(text.locator(".katex-html")).to_contain_text("<b>x</b>")
    assert text.locator("a, img, b").count() == 0
    assert text.locator(".katex").bounding_box()["height"] < 860


def test_formulas_past_the_limit_on_their_number_stay_text(tab):
    text = tab.show_markdown("`$a$` " * 1999 + "$b$ $c_1 * d_1 * e$")
    expect(text.locator("annotation")).to_have_text(["b"])
    expect(text).to_contain_text("$c_1 * d_1 * e$")


def test_markdown_around_formulas_and_prices_still_counts(tab):
    lines = ["**$5** or **$10**, **$HOME** and **$PATH**, **R**ed", r"**area w*h**, **\(a*b\)** and `$a*b$`"]
    text = tab.show_markdown("\n\n".join([*lines, "| a | b |\n|-|-|\n| $|x|$ | 2 |"]))
    assert text.locator("strong").all_text_contents()[:-1] == ["$5", "$10", "$HOME", "$PATH", "R", "area w*h"]
    expect(text.locator("code")).to_have_text("$a*b$")
    assert text.locator(":is(strong, td) annotation").all_text_contents() == ["a*b", "|x|"]
    expect(text.locator("td").last).to_have_text("2")


def test_code_of_a_known_language_is_coloured_and_unchanged(tab):
    code = 'def f(x2):  # if "so" &lt; $a$ \\(\n\treturn x2.pass_ or "a # \\" </span><b>" * 10  # \\)'
    text = tab.show_markdown("\n\n".join(f"```{name}\n{code}\n```" for name in ("", "unheard-of", "Python")))
    expect(text.locator(".hljs-keyword")).to_have_text(["def", "return", "or"])
    expect(text.locator(".hljs-string")).to_have_text('"a # \\" </span><b>"')
    assert text.locator("pre").all_text_contents() == [code] * 3


def test_a_grammar_that_never_ends_leaves_its_code_plain_and_the_rest_coloured(tab):
    library = """globalThis.hljs = { getLanguage: () => true, highlight(language, code) {
      while (language === "endless");
      return { value: `<span class="hljs-string">${code}</span>` };
    } };"""
    tab.page.context.route("**/highlight.js", lambda route: route.fulfill(body=library, content_type="text/javascript"))
    text = tab.show_markdown("```endless\none\n```\n\n```c\ntwo\n```")
    expect(text.locator(".hljs-string")).to_have_text(["two"])
    expect(text.locator("pre")).to_have_text(["one", "two"])


def test_text_of_the_model_and_the_user_stays_text(tab):
    lines = [
        "<script>document.title = 'ran'</script>",
        "<img src=x onerror=\"document.title = 'ran'\"> and <b>bold</b> <!-- note -->",
        "[one](javascript:void(0)) [two](JaVaScRiPt&#58;void(0)) [three](data:text/html,x) [four](/status)",
    ]
    tab.hold_answers()
    tab.send(lines[1])
    tab.feed_delta(reasoning_content=lines[1])
    tab.feed_delta(content="\n\n".join([*lines, "![a cat](https://example.org/cat.png)"]))
    tab.finish()
    tab["summary"].click()
    expect(tab[".answer p"]).to_have_text([*lines, "a cat"])
    expect(tab[".bubble, .thoughts"]).to_have_text([lines[1]] * 2)
    expect(tab["#messages a"]).to_have_attribute("href", "https://example.org/cat.png")
    expect(tab[":is(#messages, #conversations) :is(script, img, b)"]).to_have_count(0)


@pytest.mark.parametrize("text", [">" * 20_000, "*a " * 30_000, "word " * 41_000], ids=["deep", "slow", "long"])
def test_markdown_past_the_limits_is_still_shown(tab, text):
    expect(tab.show_markdown(f"x\n\n{text}end")).to_contain_text(f"{text[-300:]}end")


@pytest.mark.parametrize(("missing", "shown"), [("{katex,highlight}.js", "p, pre"), ("marked.js", "p.plain")])
def test_a_build_without_a_library_shows_plain_text(tab, missing, shown):
    tab.page.context.route(f"**/{missing}", lambda route: route.fulfill(body="", content_type="text/javascript"))
    tab.page.reload()
    text = tab.show_markdown("So $a_1 * b_1 * c$.\n\n```c\nint x;\n```")
    expect(text.locator(shown).first).to_contain_text("So $a_1 * b_1 * c$.")
    expect(text.locator(shown).last).to_contain_text("int x;")
    assert text.locator(".katex, pre span").count() == 0
