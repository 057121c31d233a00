"""A declared workflow. Its contract is in `workflow-contracts/`."""

import logging
from dataclasses import dataclass, replace
from typing import Literal

from django.contrib.auth.models import User

from django_workflows import Action, Sleep, WaitForSignal, action, declare_workflow

VERIFICATION = "email.verified"

logger = logging.getLogger(__name__)


@dataclass
class Signup:
    email: str


@dataclass
class Progress:
    phase: Literal["new", "unverified", "active", "welcomed"] = "new"
    user_id: int | None = None


@action("createAccount")
def create_account(email: str) -> int:
    return User.objects.create_user(email, email, is_active=False).pk


@action("deleteUnverifiedAccount")
def delete_unverified_account(user_id: int) -> None:
    User.objects.filter(pk=user_id, is_active=False).delete()


@action("activateAccount")
def activate_account(user_id: int) -> None:
    User.objects.filter(pk=user_id).update(is_active=True)


@action("sendWelcome")
def send_welcome(email: str) -> None:
    logger.info("A real shop would now send a welcome to %r.", email)


onboarding = declare_workflow(
    "customer.onboarding",
    input=Signup,
    state=Progress,
    initial_state=lambda signup: Progress(),
    steps=[
        Action(
            "create account",
            "createAccount",
            args=lambda c: [c.input.email],
            on_result=lambda c, user_id: Progress("unverified", user_id),
            undo="deleteUnverifiedAccount",
        ),
        WaitForSignal("verification", VERIFICATION, timeout="24 h"),
        Action(
            "activate",
            "activateAccount",
            args=lambda c: [c.state.user_id],
            on_result=lambda c, _: replace(c.state, phase="active"),
        ),
        Sleep("settle in", "1 min"),
        Action(
            "welcome",
            "sendWelcome",
            args=lambda c: [c.input.email],
            on_result=lambda c, _: replace(c.state, phase="welcomed"),
            atomic=False,
        ),
    ],
)
