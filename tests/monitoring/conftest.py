from tests.admin.conftest import run  # noqa: F401
