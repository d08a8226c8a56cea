"""Analysts' tokens. A file beside the ledger holds their hashes, and never the tokens."""

import hashlib
import hmac
import json
import math
import re
import secrets
from pathlib import Path

from filelock import FileLock

from noisewall.accounting.words import amount_text
from noisewall.errors import InputError, log, quoted
from noisewall.io.specs import SpecSource, load_spec
from noisewall.io.storage import stored_json, whole_file, writing_to
from noisewall.privacy.budget import exact
from noisewall.privacy.ledger import Ledger

FORMAT_VERSION = 1

_TOKEN = re.compile("nw_[0-9a-f]{8,}", re.IGNORECASE)  # or enough of one to matter


class Tokens:
    """The tokens of one account. The file is read each time, so a change takes effect at once."""

    def __init__(self, ledger: Path, account: str) -> None:
        self.path = Path(f"{ledger}.tokens.json")
        self.account = account_key(account)

    @property
    def hashes(self) -> dict[str, str]:
        """The hash of each analyst's token."""
        return self._read().get(self.account, {})

    def holder(self, token: str) -> str | None:
        """Return the analyst who has this token, if anyone does."""
        given = _hashed(token)
        return next((a for a, own in self.hashes.items() if hmac.compare_digest(own, given)), None)

    def put(self, analyst: str, token: str | None) -> None:
        """Replace an analyst's token. None revokes it."""
        with writing_to(self.path), FileLock(f"{self.path}.lock"):
            accounts = self._read()
            accounts.setdefault(self.account, {}).pop(analyst, None)
            if token is not None:
                accounts[self.account][analyst] = _hashed(token)
            with whole_file(self.path, mode=0o600) as file:
                file.write(json.dumps({"format": FORMAT_VERSION, "accounts": accounts}).encode())

    def _read(self) -> dict[str, dict[str, str]]:
        if not self.path.exists():
            return {}
        advice = "Restore it, or remove it and give out new tokens."
        with stored_json(self.path, FORMAT_VERSION, advice) as stored:
            return stored["accounts"]


def grant_token(spec: SpecSource, analyst: str, allow: float | None, ledger: Path | None) -> str:
    """Give an analyst a new token, in place of any earlier one.

    Args:
        spec: The spec of the data set, which names the account.
        analyst: The name under which the ledger keeps their charges.
        allow: What they may spend in all, in the account's unit. None keeps their allowance.
        ledger: The ledger's file, or None for the default one.

    Returns:
        The token. Only its hash is stored, so it cannot be shown again.

    Raises:
        InputError: The name or the allowance is not valid, or the analyst has no allowance.
    """
    request, book = load_spec(spec, needs_tables=False).request, Ledger.at(ledger)
    analyst = analyst.strip()
    if not (analyst and analyst.isprintable()) or not 0 <= (allow or 0) < math.inf:
        raise InputError("the name or allowance is not valid.\nGive a name, and a number from 0.")
    tokens = Tokens(book.path, request.account)
    if allow is not None:
        book.open(request)
        amount = book.standing(request).terms.limit._replace(value=exact(allow))
        book.allow(request.account, analyst, amount, "given with a token")
    account = book.find_account(request.account)
    if account is None or analyst not in account.analysts:
        raise InputError(f"{quoted(analyst)} has no allowance yet.\nGive one with --allow AMOUNT.")
    token = f"nw_{secrets.token_hex(16)}"
    tokens.put(analyst, token)
    log.info(
        "%s may spend %s in all. The token is shown only now.",
        *(quoted(analyst), amount_text(account.analysts[analyst])),
    )
    return token


def revoke_token(spec: SpecSource, analyst: str, ledger: Path | None) -> None:
    """Withdraw an analyst's token, and keep their allowance. Raise an InputError without one."""
    account = load_spec(spec, needs_tables=False).request.account
    tokens = Tokens(Ledger.at(ledger).path, account)
    if analyst.strip() not in tokens.hashes:
        raise InputError(f'{quoted(analyst)} has no token for "{account}".\nCheck the name.')
    tokens.put(analyst.strip(), None)


def account_key(account: str) -> str:
    """Return one spelling for all the names of an account. The ledger folds only ASCII letters."""
    return account.encode().lower().decode()


def without_tokens(text: str) -> str:
    """Return a text without any token that was pasted into it."""
    return _TOKEN.sub("nw_...", text)


def _hashed(token: str) -> str:
    """A token is 128 random bits, so a fast hash without salt is enough."""
    return hashlib.sha256(token.encode()).hexdigest()
