from django.db import models


class Row(models.Model):
    """What a step inserts or updates, on every system."""

    number = models.IntegerField()
    step = models.IntegerField()

    def __str__(self) -> str:
        return f"step {self.step} of workflow {self.number}"
