from django.db import models


class Account(models.Model):
    name = models.CharField(max_length=100)
    balance = models.IntegerField(default=0)

    def __str__(self):
        return self.name


class Entry(models.Model):
    """Nothing here is unique, so a write that lands twice shows as two rows."""

    label = models.TextField()
    account = models.ForeignKey(Account, models.CASCADE, null=True, related_name="entries")

    def __str__(self):
        return self.label
