from tests.parse.kit import parse


def test_a_reference_page_keeps_its_content_and_loses_navigation() -> None:
    document = parse(
        """<title>API</title><meta property="og:type" content="article">
        <nav>Home</nav><div class="sidebar"><a href="/">Other pages</a></div><script>track()</script>
        <h1>Limits<a href="#limits">¶</a></h1><dl><dt>max_<b>size</b></dt><dd>10<sup>6</sup></dd></dl>
        <pre><code class="language-yaml">a:\n  b: 1</code></pre>
        <ol start="3"><li>One<ul><li>Inner</li></ul></li><li><a href="x">Two</a></li></ol>
        <table><tr><th>Team</th><th>Value</th></tr>
        <tr><td rowspan="2">IT</td><td>a|b</td></tr><tr><td><p>c</p><p>d</p></td></tr></table>
        <footer>Copyright</footer>""",
        ".html",
    )
    assert document.title == "API"
    assert [block.markdown for block in document.blocks] == [
        "# Limits",
        "max_size",
        "10^6",
        "```yaml\na:\n  b: 1\n```",
        "3. One\n   - Inner\n4. Two",
        "| Team | Value |\n| --- | --- |\n| IT | a\\|b |\n| IT | c d |",
    ]


def test_an_article_loses_what_surrounds_its_story() -> None:
    story = [
        f"On day {n} the harbour opened another berth, and the ships came in on time. " * 3 for n in range(5)
    ]
    document = parse(
        f"""<html><head><meta property="og:type" content="article"></head><body>
        <div><a href="/s">Subscribe today</a></div>
        <article><h1>Harbour grows</h1><p>{"</p><p>".join(story)}</p></article>
        <div class="related"><a href="/o">Ten other stories</a></div></body></html>""",
        ".html",
    )
    assert [block.text for block in document.blocks] == ["Harbour grows", *map(str.strip, story)]


def test_sloppy_markup_loses_no_text() -> None:
    document = parse(
        """<body><table><tr><td><h2>Layout</h2><td>cell</table>
        <ul>stray<li>item</ul><div class="menu">Noodles on Monday, <a href="x">more</a></div>
        </body></html>late""",
        ".html",
    )
    assert document.markdown == "## Layout\n\ncell\n\nstray\n- item\n\nNoodles on Monday, more\n\nlate"


def test_a_table_within_a_table_keeps_its_words() -> None:
    inner = "<table><tr><td>a<td>b<tr><td>c<td>d</table>"
    document = parse(f"<table><tr><th>Key<th>Value<tr><td>x<td>{inner}</table>", ".html")
    assert document.markdown == "| Key | Value |\n| --- | --- |\n| x | a b c d |"
