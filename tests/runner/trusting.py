"""For runners only: nothing but a notice can tell this one that a claim has changed."""

from django_workflows.engine import records
from django_workflows.runner import dispatcher, notices
from tests.support.journal import Journal

records._TRUSTED_SECONDS = dispatcher._REVIEW_SECONDS = notices._NOTIFIED_SECONDS = 3600
review = dispatcher.Dispatcher._review


def noted_review(self):
    Journal("reviews").record(len(self.host.claims))
    review(self)


dispatcher.Dispatcher._review = noted_review
