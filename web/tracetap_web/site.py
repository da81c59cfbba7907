"""What all pages share: the sources, the jobs, recent text searches and the colour of each group."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

from cachetools import LRUCache, TTLCache
from flask import current_app
from flask.typing import ResponseReturnValue

from tracetap_analysis.browse.buckets import MAX_GROUPS, OTHERS
from tracetap_analysis.explain.senders import UNNAMED
from tracetap_record.keys import Keys
from tracetap_store.reader import Requests
from tracetap_store.watched import WatchedSources
from tracetap_web.jobs import Jobs, report_progress

KEPT_SEARCHES, SEARCH_LIFETIME_S = 4, 120
GREY = MAX_GROUPS  # The place in the palette after the groups' colours.


class Site:
    def __init__(self, sources: Sequence[str], hub: Path, load_keys: Callable[[], Keys]) -> None:
        self.sources, self.hub, self.load_keys = sources, hub, load_keys
        self.watched = WatchedSources(sources, hub, report_progress)
        self.jobs = Jobs[ResponseReturnValue]()
        self._lock = threading.Lock()
        self._searches = LRUCache[object, Requests](KEPT_SEARCHES)
        # Reusing a search does not renew its entry here, so that new records are found in the end.
        self._recent: TTLCache[Requests, None] = TTLCache(KEPT_SEARCHES, SEARCH_LIFETIME_S)
        self._colours = LRUCache[tuple[str, str], int](1000)

    def take_search(self, key: object) -> Requests | None:
        """A search reads every record, so its result is kept for the next page. One thread may hold it."""
        with self._lock:
            found = self._searches.pop(key, None)
            return found if found and found in self._recent else None

    def keep_search(self, key: object, found: Requests) -> None:
        with self._lock:
            self._searches[key] = found
            self._recent.setdefault(found)

    def colours(self, by: str, names: Sequence[str]) -> list[int]:
        """A place in the palette for each name. A name keeps its colour from view to view where it can."""
        with self._lock:
            chosen: dict[str, int] = dict.fromkeys((OTHERS, UNNAMED), GREY)
            for name in names:
                if (kept := self._colours.get((by, name))) is not None and kept not in chosen.values():
                    chosen[name] = kept
            uses = Counter(colour for (other, _), colour in list(self._colours.items()) if other == by)
            for name in sorted(set(names) - set(chosen)):
                free = [colour for colour in range(MAX_GROUPS) if colour not in chosen.values()]
                chosen[name] = min(free, key=uses.__getitem__, default=GREY)
                if free:
                    self._colours.setdefault((by, name), chosen[name])
            return [chosen[name] for name in names]


def current_site() -> Site:
    return cast(Site, current_app.extensions["tracetap"])
