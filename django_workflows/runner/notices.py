"""Reading the notices for this runner, and deleting those whose claims are over."""

from __future__ import annotations

from collections.abc import Collection
from time import monotonic

from ..db.notify import wake_runners
from ..db.private import PrivateSession
from ..engine.records import Claim
from ..models import Notice
from ..models.tables import NOTICES

_UNNOTIFIED_SECONDS = 0.02
_NOTIFIED_SECONDS = 0.5
"""A notification is lost if it comes while the connection is down."""
_QUERY = f"SELECT id, instance_pk, token FROM {NOTICES} WHERE runner_id = %(runner)s"


class NoticeReader:
    """For the thread that claims, so that no claim can be made while it looks."""

    def __init__(self, session: PrivateSession) -> None:
        self._session = session
        self._seen: set[int] = set()
        self.due_at = 0.0

    def read_soon(self) -> None:
        """May be called on any thread."""
        self.due_at = 0.0

    def read(self, runner_id: int, claims: Collection[Claim]) -> bool:
        """If it is time to, look. Gives whether one of the claims has a new notice."""
        session, now = self._session, monotonic()
        if now < self.due_at:
            return False
        is_notified = session.notifications is not None
        self.due_at = now + (_NOTIFIED_SECONDS if is_notified else _UNNOTIFIED_SECONDS)
        notices = session.read(_QUERY, runner=runner_id)
        held = {(claim.pk, claim.token) for claim in tuple(claims)} if notices else ()
        current = {notice for notice, pk, token in notices if (pk, token) in held}
        if spent := [notice for notice, _, _ in notices if notice not in current]:
            with session.atomic():
                Notice.objects.filter(pk__in=spent).delete()
            wake_runners(session.connection)
        new, self._seen = current - self._seen, current
        return bool(new)
