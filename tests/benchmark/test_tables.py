import pytest
from markdown_it import MarkdownIt

from surefoot.benchmark.tables import format_markdown


@pytest.mark.parametrize(
    "text",
    ["__name__", "___a___ b__c _d_", "**a** `b` ~~c~~", "[a](b) <i> &amp; \\", "1. a", "- a", "+ a", "--- a"],
)
def test_user_text_renders_literally_in_markdown(text):
    failure = {"method": text, "error": text}
    page = format_markdown({"title": text, "score": "return", "episodes": 1, "rows": [], "cells": [failure]})
    tokens = MarkdownIt().enable("strikethrough").parse(page)
    heading, *_, list_item = (token.children for token in tokens if token.type == "inline")
    assert [(child.type, child.content) for child in heading] == [("text", text)]
    assert [(child.type, child.content) for child in list_item] == [("text", f"{text}, 1 cells: {text}")]
