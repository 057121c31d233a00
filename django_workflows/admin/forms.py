"""Starting an instance, and sending it an event."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any
from uuid import UUID, uuid4, uuid5

from django import forms
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from pydantic import PydanticInvalidForJsonSchema

from ..errors import (
    InvalidDuration,
    InvalidInput,
    InvalidInstanceId,
    UnstorableValue,
    ValidationFailed,
    WorkflowError,
)
from ..models import WorkflowInstance, lifecycle
from ..models.tables import caller_session
from ..monitoring.statistics import Instances
from ..registry import registry
from ..serialization.json_input import parse_json
from ..serialization.schema import Schema
from ..status import Status, StepStatus
from ..values.names import MAX_LENGTH
from .stored import as_html

_WAITS_OFFERED = 20


class JSONField(forms.CharField):
    """Django's own takes `[]` and `{}` for nothing, and does not say where a mistake is."""

    widget = forms.Textarea(attrs={"rows": 8, "spellcheck": "false", "class": "wf-code-input"})

    def clean(self, value: str | None) -> Any:
        text = super().clean(value).removeprefix("\ufeff")
        try:
            return parse_json(text, "This") if text else None
        except InvalidInput as error:
            raise ValidationError(str(error)) from None


class BaseForm(forms.Form):
    required_css_class = "required"
    value_field: str

    def refuse(self, error: WorkflowError) -> None:
        fields = {
            ValidationFailed: self.value_field,
            UnstorableValue: self.value_field,
            InvalidInstanceId: "id",
            InvalidDuration: "delay",
        }
        blamed = (name for kind, name in fields.items() if isinstance(error, kind))
        self.add_error(next(blamed, None), str(error))

    def schemas(self) -> dict[str, Schema]:
        raise NotImplementedError

    def shapes(self) -> list[tuple[str, str]]:
        """The declared types of the value, where JSON Schema can express them."""
        shapes = []
        for name, schema in self.schemas().items():
            with suppress(PydanticInvalidForJsonSchema):
                if schema.typed:
                    shapes.append((name, as_html(schema.json_schema())))
        return shapes


class StartForm(BaseForm):
    value_field = "params"

    workflow = forms.ChoiceField(label=_("Workflow"))
    id = forms.CharField(
        label=_("Id"),
        required=False,
        max_length=MAX_LENGTH,
        help_text=_("Leave it empty for a random one."),
    )
    params = JSONField(label=_("Params"), required=False, help_text=_("JSON, or nothing."))
    delay = forms.CharField(
        label=_("Delay"),
        required=False,
        help_text=_("Such as “15 min” or “2 days”. Leave it empty to start now."),
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.definitions = registry.public()
        field: Any = self.fields["workflow"]
        field.choices = [("", "---------"), *((name, name) for name in self.definitions)]

    def schemas(self) -> dict[str, Schema]:
        return {name: definition.params for name, definition in self.definitions.items()}

    def start(self, scope: Instances) -> WorkflowInstance | None:
        """The new instance, or None with the reason among the form's errors."""
        data = self.cleaned_data
        definition = self.definitions[data["workflow"]]
        try:
            draft = definition.draft(data["params"], data["id"] or None, data["delay"] or None)
        except WorkflowError as error:
            self.refuse(error)
            return None
        session = caller_session()
        with session.atomic():
            created = lifecycle.create(definition, [draft])
            if not created:
                self.add_error("id", gettext("This id is taken. Choose another."))
            elif scope.filter(pk=created[0].pk).exists():
                return created[0]
            else:
                transaction.set_rollback(True, session.alias)
                message = gettext("This instance would be outside those that you may manage.")
                self.add_error(None, message)
        return None


class EventForm(BaseForm):
    value_field = "payload"

    type = forms.CharField(
        label=_("Type"),
        max_length=MAX_LENGTH,
        strip=False,
        widget=forms.TextInput(attrs={"list": "wf-suggestions", "autocomplete": "off"}),
    )
    key = forms.CharField(
        label=_("Key"),
        required=False,
        max_length=MAX_LENGTH,
        strip=False,
        help_text=_("Needed only by a wait that names a key."),
    )
    payload = JSONField(label=_("Payload"), required=False, help_text=_("JSON, or nothing."))
    token = forms.UUIDField(widget=forms.HiddenInput, required=False, initial=uuid4)

    def __init__(self, data: Any, instance: WorkflowInstance, *, reveal: bool) -> None:
        """`reveal` says whether the user may see what the instance is waiting for."""
        # A wait that timed out is opened again by a retry.
        statuses = [StepStatus.WAITING]
        if instance.status == Status.ERRORED:
            statuses.append(StepStatus.ERRORED)
        waits = instance.steps.filter(status__in=statuses, event_type__isnull=False)
        self.awaited = list(waits.values_list("event_type", "event_key")[:_WAITS_OFFERED])
        first = self.awaited[0] if self.awaited and reveal else (None, None)
        super().__init__(data, initial=dict(zip(("type", "key"), first, strict=True)))
        self.instance = instance
        types = [type for type, _key in self.awaited] if reveal else []
        self.suggestions = list(dict.fromkeys([*types, *self.schemas()]))
        if len(types) > 1:
            waits_named = (f"{type} ({key})" if key else str(type) for type, key in self.awaited)
            self.fields["type"].help_text = gettext("Awaited now: %s") % ", ".join(waits_named)

    def schemas(self) -> dict[str, Schema]:
        definition = registry.find(self.instance.workflow_name, self.instance.version)
        return dict(definition.signals) if definition else {}

    def clean_type(self) -> str:
        if not (type := self._trimmed("type")):
            raise ValidationError(self.fields["type"].error_messages["required"])
        return type

    def clean_key(self) -> str | None:
        return self._trimmed("key") or None

    def _trimmed(self, name: str) -> str:
        """Spaces at the ends are a slip, unless a wait asks for them."""
        text: str = self.cleaned_data[name]
        return text if any(text in wait for wait in self.awaited) else text.strip()

    def send(self) -> bool:
        data = self.cleaned_data
        token: UUID = data["token"] or uuid4()
        # A double click sends one event, but the same form with other contents sends another.
        contents = json.dumps([data["type"], data["key"], data["payload"]])
        event_id = f"admin-{uuid5(token, contents)}"
        try:
            self.instance.send_event(
                data["type"], data["payload"], key=data["key"], event_id=event_id
            )
        except WorkflowError as error:
            self.refuse(error)
        return not self.errors
