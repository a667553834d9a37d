"""Commands that show and end trust in keys."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

import coldchain
from coldchain.cli.app import Outcome, app, command
from coldchain.cli.maintenance import count, parse_heads, section

if TYPE_CHECKING:
    from coldchain_registry.revocation.listing import Key
    from coldchain_registry.revocation.review import SignedItem

keys = Typer(help="See and end trust in signing keys.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(keys, name="keys")


@command("coldchain keys list", group=keys, name="list")
def list_keys(config: Path | None) -> Outcome:
    """Show each key, its state and what it signed."""
    result = coldchain.keys_list(config=config)
    return Outcome(result, "\n".join(map(_describe_key, result.keys)) or "No key is trusted, and none has signed")


@command('coldchain keys revoke old.pem --reason "leaked in a CI log" --since 2026-03-01T14:30', group=keys)
def revoke(
    key: Annotated[str, Argument(metavar="PUBLIC.pem", help="The key's public half, or its id.")],
    reason: Annotated[str, Option(metavar="TEXT", help="Why, for the record.")],
    config: Path | None,
    since: Annotated[str | None, Option(metavar="TIME", help="Leave out what it signed from then on.")] = None,
    head: Annotated[
        list[str] | None, Option(metavar="NAME=HEAD", help="Leave out what follows this head of an earlier audit.")
    ] = None,
    by: Annotated[str | None, Option(metavar="NAME", help="Who revokes it.", show_default="your login")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show what would stay good, and sign nothing.")] = False,
) -> Outcome:
    """With a new key, end trust in an old one and say what of its work stays good."""
    result = coldchain.keys_revoke(
        key, reason=reason, since=since, heads=parse_heads(head), by=by, dry_run=dry_run, config=config
    )
    verb = {"revoked": "Revoked", "unchanged": "Had already revoked", "allowed": "Would revoke"}[result.outcome]
    files = [f"statement: {result.location}"] if result.location else []
    files += [f"copy for every trusted_keys folder: {result.pinned}"] if result.pinned else []
    parts = [
        section("Stays good", [_describe_item(item) for item in result.kept]),
        section("Left out", [_describe_item(item) for item in result.left_out]),
        section("Repaired", result.repairs),
        section("Still wrong", result.problems),
        "\n  ".join(
            [f"{verb} key {result.key_id[:16]}: {len(result.kept)} kept, {len(result.left_out)} left out", *files]
        ),
    ]
    return Outcome(result, "\n\n".join(filter(None, parts)))


def _describe_item(item: "SignedItem") -> str:
    what = ", ".join(filter(None, [item.subject, item.detail]))
    return _printable(f"{item.stored:%Y-%m-%d %H:%M:%S}  {what}{f': {item.left_out}' if item.left_out else ''}")


def _describe_key(key: "Key") -> str:
    signed = [count(key.bundles, "bundle"), f"{key.entries:,} log {'entry' if key.entries == 1 else 'entries'}"]
    signed += [count(key.statements, "revocation")] if key.statements else []
    used = f", {key.first_used:%Y-%m-%d} to {key.last_used:%Y-%m-%d}" if key.first_used else ""
    lines = [f"{key.id[:16]}  {key.state:9}  {', '.join(signed)}{used}{' (the signing key)' * key.signing}"]
    if key.revoked_by:
        lines += [
            f"on {key.revoked_at:%Y-%m-%d} by {key.revoked_by[:16]}: {key.reason}. Bundles kept: {key.kept_bundles}"
        ]
    return "\n  ".join(map(_printable, lines))


def _printable(text: str) -> str:
    """A thief chose some of these words, and must not be able to redraw the terminal with them."""
    return "".join(character if character.isprintable() else "?" for character in text)
