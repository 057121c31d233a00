"""The folder of contract files."""

from __future__ import annotations

import json
from pathlib import Path
from urllib.parse import quote

from pydantic import ValidationError

from ...errors import InvalidInput
from .contract import Contract

_SUFFIX = ".contract.json"
_UNSAFE_ON_WINDOWS = '<>:"\\|?*%'


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def path_of(self, contract: Contract) -> Path:
        name = "".join(quote(c) if c in _UNSAFE_ON_WINDOWS else c for c in contract.name)
        return self.path / f"{name}.v{contract.version}{_SUFFIX}"

    def read(self) -> list[Contract]:
        return [self._read(path) for path in sorted(self.path.glob(f"*{_SUFFIX}"))]

    def write(self, contract: Contract) -> None:
        text = json.dumps(contract.model_dump(), indent=2, ensure_ascii=False)
        self.path.mkdir(parents=True, exist_ok=True)
        self.path_of(contract).write_text(text + "\n", encoding="utf-8", newline="\n")

    def _read(self, path: Path) -> Contract:
        try:
            # Given bytes, `json` takes a byte order mark and any line ends.
            contract = Contract.model_validate(json.loads(path.read_bytes()))
            # A schema that can be compared with itself can be compared with any other.
            contract.differences_to(contract)
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc'])) or 'The whole'}: {first['msg']}"
        except ValueError as error:
            cause = str(error)
        except (LookupError, TypeError, AttributeError, RecursionError):
            cause = "One of its schemas is malformed"
        else:
            expected = self.path_of(contract)
            if expected.exists() and expected.samefile(path):
                return contract
            cause = f"It holds {contract}, whose file is {expected.name}"
        raise InvalidInput(
            f"{path} cannot be read as a contract. {cause}. Restore it from version control; "
            "contracts are not edited or copied by hand."
        )
