"""The manual is whole: its links lead somewhere, and its reference leaves nothing out."""

import ast
import re
from argparse import ArgumentParser
from importlib import import_module

import pytest
from django.core.management import BaseCommand, get_commands, load_command_class

import django_workflows
from django_workflows.conf import Settings
from django_workflows.testing import Harness
from tests.support.docs import DOCS, FENCED, blocks, read
from tests.support.processes import ROOT

PACKAGE = ROOT / "django_workflows"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("[a-z]*/README.md"), *DOCS.rglob("*.md")])
COMMANDS = [name for name, app in get_commands().items() if app == "django_workflows"]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return FENCED.sub("", read(page))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    """The file and the anchor of each relative link."""
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for target in re.findall(r'(?:\]\(|src=")(?!\w+:)([^)"\s]+)', text):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def missing_from(pages, names):
    assert names
    text = "".join(map(read, DOCS.glob(f"reference/{pages}.md")))
    code = " ".join(re.findall(r"`([^`]+)`", FENCED.sub(lambda block: f"`{block[2]}`", text)))
    return [name for name in names if not re.search(rf"(?<![\w-]){name}(?![\w-])", code)]


def found_in(sources, pattern):
    return re.findall(pattern, "".join(path.read_text("utf-8") for path in PACKAGE.glob(sources)))


def words_of(parser):
    """Its long options and subcommands, and theirs."""
    for action in parser._actions:
        yield from (each for each in action.option_strings if each.startswith("--"))
        if isinstance(action.choices, dict):
            for name, subparser in action.choices.items():
                yield name
                yield from words_of(subparser)


@every_page
def test_relative_links_resolve(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), path


@every_page
def test_examples_parse_and_import_what_exists(page):
    for node in ast.walk(ast.parse("\n".join(blocks(page, "python")))):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("django_workflows"):
            for alias in node.names:
                assert hasattr(import_module(node.module), alias.name)


def test_the_architecture_page_matches_the_tree():
    named = set(re.findall(r"`(\w+/|[\w/]+\.py)`", read("explanation/architecture.md")))
    assert [name for name in named if not (PACKAGE / name).exists()] == []
    assert {f"{each.parent.name}/" for each in PACKAGE.glob("*/__init__.py")} <= named


def test_public_names():
    assert missing_from("*", django_workflows.__all__) == []


@pytest.mark.parametrize(
    "cls",
    [django_workflows.Workflow, django_workflows.Steps, django_workflows.StepTransaction, Harness],
)
def test_public_methods(cls):
    names = {name for name in dir(cls) if not name.startswith("_")}
    async_forms = {f"a{name}" for name in names}
    # Only `instance.result()` calls run_until.
    assert missing_from("*", names - async_forms - {"run_until"}) == []


def test_settings():
    assert missing_from("settings", Settings.model_fields) == []


@pytest.mark.parametrize("name", COMMANDS)
def test_commands(name):
    load_command_class("django_workflows", name).add_arguments(
        parser := ArgumentParser(add_help=False)
    )
    assert (
        missing_from(
            "*", {name, *words_of(parser)} - set(words_of(BaseCommand().create_parser("", name)))
        )
        == []
    )


def test_checks():
    assert missing_from("checks", found_in("checks/**/*.py", r'([EW]\d{3})"')) == []


def test_errors():
    public = {name: getattr(django_workflows, name) for name in django_workflows.__all__}
    classes = {name: each for name, each in public.items() if isinstance(each, type)}
    errors = [name for name, each in classes.items() if issubclass(each, BaseException)]
    assert missing_from("errors", errors) == []


def test_http_error_codes():
    assert missing_from("http", found_in("api/errors.py", r'"([A-Z]+(?:_[A-Z]+)+)"')) == []
