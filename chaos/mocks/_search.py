"""A knowledge base with ranked search."""

import math
import re
from collections.abc import Collection
from typing import NotRequired, cast

from typing_extensions import TypedDict

from chaos.core.tool import read
from chaos.core.world import World
from chaos.mocks._fake_data import new_id, prose, titles
from chaos.mocks._inputs import check_text, find, shown
from chaos.mocks._paging import LIMIT, page, snippet

_ARTICLES = 15
_TITLE_WEIGHT = 3
_WORD = re.compile(r"[^\W_]+")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")


class Article(TypedDict):
    id: str
    title: str
    text: str


class Hit(TypedDict):
    id: str
    title: str
    snippet: str


# Not a subclass of `Page[Hit]`, from which pydantic would lose the type of the items.
class Results(TypedDict):
    items: list[Hit]
    total: int
    next_cursor: str | None
    message: NotRequired[str]


class Search(World):
    """Articles and a search over them, which says so when it worked and found nothing.

    Attributes:
        articles: Each article, by id. One that is added there can be found at once.
    """

    def setup(self) -> None:
        self.articles: dict[str, Article] = {}
        for title in titles(self, _ARTICLES):
            article_id = new_id(self, "art")
            self.articles[article_id] = {"id": article_id, "title": title, "text": prose(self, 4)}

    @read(http="GET /search")
    def search(self, query: str, cursor: str | None = None, limit: int = LIMIT) -> Results:
        """Search the articles, best match first. If none matches, a message says so.

        Args:
            query: Words to look for. An article matches if it has any of them, in any case.
            cursor: The next_cursor of the page before. It is null on the last page.
            limit: Results on a page, from 1 to 50.
        """
        wanted = _words(check_text("query", query))
        ranked = _ranked(self.articles.values(), wanted)
        results = cast(
            Results, page(ranked, lambda each: _hit(each, wanted), cursor, limit, filters=query)
        )
        if not ranked:
            results["message"] = f"The search worked, and no article matches {shown(query)}."
        return results

    @read(key="article_id", http="GET /articles/{article_id}")
    def get_article(self, article_id: str) -> Article:
        """Get an article's whole text.

        Args:
            article_id: An id from search.
        """
        return find("article", article_id, self.articles)


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _ranked(articles: Collection[Article], wanted: set[str]) -> list[Article]:
    """Rank the matching articles. Rare words, and words in a title, weigh more."""
    found = [
        (each, wanted & _words(each["title"]), wanted & _words(f"{each['title']} {each['text']}"))
        for each in articles
    ]
    having = {word: sum(word in anywhere for _, _, anywhere in found) for word in wanted}

    def score(in_title: set[str], anywhere: set[str]) -> float:
        # `fsum` does not depend on a set's order, which differs from one process to the next.
        return math.fsum(
            math.log(1 + len(found) / having[word]) * (_TITLE_WEIGHT if word in in_title else 1)
            for word in anywhere
        )

    best_first = sorted(found, key=lambda match: -score(*match[1:]))
    return [article for article, _, anywhere in best_first if anywhere]


def _hit(article: Article, wanted: set[str]) -> Hit:
    best = max(_SENTENCE_END.split(article["text"]), key=lambda each: len(wanted & _words(each)))
    return {"id": article["id"], "title": article["title"], "snippet": snippet(best)}
