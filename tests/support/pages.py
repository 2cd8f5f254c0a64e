"""A reviewer with a plain HTTP client, who reads the pages and posts their forms as a browser would."""

import re
from dataclasses import dataclass
from html import unescape
from html.parser import HTMLParser
from urllib.parse import urljoin

import pytest

from eviction_planner import ReviewPending
from eviction_planner.service.pages.keys import key_of
from support.service import long_history

TICKED = ("radio", "checkbox")
TOKENS = {"reviewer-a": "token-of-reviewer-a", "reviewer-b": "token-of-reviewer-b"}
ODD_TEXT = "<script>alert(1)</script> {{ 7 * 7 }} [bold] \x1b[31m \x00 \ud83d \u202e"
ODD_TEXT_SHOWN = r"<script>alert(1)</script> {{ 7 * 7 }} [bold] \x1b[31m \x00 \ud83d \u202e"


def review_of(ask, *arguments, **options):
    """The id of the review that stops a call."""
    with pytest.raises(ReviewPending) as pending:
        ask(*arguments, **options)
    return pending.value.review_id


def review_of_cut(planner, history=None, task_id="run"):
    return review_of(planner.fit, history or long_history(), task_id=task_id)


def documents(number, tokens=10):
    return [{"item_id": f"doc-{n}", "content_summary": f"Text {n}", "tokens": tokens} for n in range(number)]


@dataclass
class Element:
    tag: str
    attributes: dict
    text: str = ""
    """What stands between its start tag and the next tag."""


class Page(HTMLParser):
    def __init__(self, service, url, fields=None, reviewer="reviewer-a"):
        super().__init__()
        self.service, self.reviewer = service, reviewer
        headers = {"accept": "text/html", "x-evict-token": TOKENS.get(reviewer, "")}
        method = "GET" if fields is None else "POST"
        self.response = service.http.request(method, url, data=fields, headers=headers, follow_redirects=True)
        self.status = self.response.status_code
        self.elements, self._texts, self._open = [], [], None
        self.feed(self.response.text)
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self._open = Element(tag, dict(attributes))
        self.elements.append(self._open)

    def handle_endtag(self, tag):
        self._open = None

    def handle_data(self, data):
        self._texts.append(data)
        if self._open:
            self._open.text += data

    def all(self, tag):
        return [element for element in self.elements if element.tag == tag]

    @property
    def item_ids(self):
        return [heading.text for heading in self.all("h3")]

    def lines(self, *fates):
        """The text of the lines that are shown with these fates."""
        rows = re.findall(
            r'class="line (?!gap)(\w+)">.*?<span class="words">(.*?)</span>', self.response.text, re.DOTALL
        )
        return unescape(" ".join(re.sub("<.*?>", "", words) for fate, words in rows if fate in fates))

    @property
    def fields(self):
        inputs = [each.attributes for each in self.all("input")]
        sent = {each["name"]: each.get("value") for each in inputs if each["type"] not in TICKED or "checked" in each}
        return sent | {each.attributes["name"]: each.text.removeprefix("\n") for each in self.all("textarea")}

    def follow(self, label):
        link = next(each for each in self.all("a") if each.text.strip().startswith(label))
        return Page(self.service, urljoin(str(self.response.url), link.attributes["href"]), reviewer=self.reviewer)

    def press(self, label, *, keep=(), evict=(), **typed):
        button = next(each.attributes for each in self.all("button") if each.text.strip().startswith(label))
        choices = {f"item.{key_of(each)}": name for name, ids in (("keep", keep), ("evict", evict)) for each in ids}
        pressed = {button["name"]: button["value"]} if "name" in button else {}
        url = button.get("formaction") or self.all("form")[-1].attributes["action"]
        return Page(self.service, url, self.fields | choices | typed | pressed, self.reviewer)
