"""What a reader trusts: its own list of keys, less those that a statement revokes, plus what stays good of theirs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, cmp_to_key

from coldchain_registry.errors import VerificationFailed
from coldchain_registry.signing.keys import TrustedKeys
from coldchain_registry.signing.statements import SignedStatement, Statement

IsOlder = Callable[[str, str], bool]
"""Whether the first key signed in the store before the second did."""


@dataclass(frozen=True)
class RevokedKey:
    """The statements about one key. A thing stays good only if all of them say so."""

    signed: tuple[SignedStatement, ...] = ()

    @property
    def statements(self) -> list[Statement]:
        return [item.statement for item in self.signed]

    @property
    def first(self) -> SignedStatement:
        return min(self.signed, key=lambda item: item.statement.time)

    @cached_property
    def public_pem(self) -> bytes | None:
        return next(filter(None, (item.public_pem for item in self.statements)), None)

    @cached_property
    def bundles(self) -> set[str]:
        return set.intersection(*(set(item.bundles) for item in self.statements))

    def last_entry(self, name: str) -> int:
        """The number of the key's last entry that counts in a model's log, or 0."""
        numbers = [item.heads.get(name, "").partition(":")[0] for item in self.statements]
        return min(int(number) if number.isdecimal() and len(number) <= 8 else 0 for number in numbers)

    def keeps(self, signed: SignedStatement) -> bool:
        return all(signed.id in item.statements for item in self.statements)

    def describe(self) -> str:
        first = self.first.statement
        return f"key {first.revoked[:16]}, which was revoked on {first.time:%Y-%m-%d} ({first.reason})"


class Trust(TrustedKeys):
    """The keys that count for anything they sign. `revoked` has those that count for what a statement lists."""

    def __init__(self, keys: Mapping[str, bytes], revoked: Mapping[str, RevokedKey] | None = None) -> None:
        self.revoked = dict(revoked or {})
        super().__init__({key: pem for key, pem in keys.items() if key not in self.revoked})

    @property
    def statements(self) -> list[SignedStatement]:
        return list({signed.id: signed for key in self.revoked.values() for signed in key.signed}.values())

    def only(self, keys: Collection[str], carried: Sequence[SignedStatement] = ()) -> "Trust":
        """Trust in some of the keys, and in what those vouch for, here or in `carried`. No revocation is forgotten."""
        chosen = {key: pem for key, pem in self.items() if key in keys}
        vouched = resolve_trust(chosen, found=[*self.statements, *carried]).revoked
        revoked = {key: item for key, item in self.revoked.items() if key in keys}
        for key, item in vouched.items():
            revoked[key] = RevokedKey(item.signed + self.revoked.get(key, RevokedKey()).signed)
        return Trust(chosen, revoked)

    def left_out(self, store_key: str, digest: str) -> bool:
        """Whether someone who revoked a key saw this object, and left it out."""
        return any(signed.statement.void.get(store_key) == digest for signed in self.statements)

    def disowns(self, signer: str, bundle: str) -> bool:
        """Whether a bundle's signer is revoked, and the bundle not among those that stay good."""
        return signer in self.revoked and bundle not in self.revoked[signer].bundles

    def for_bundle(self, signer: str, bundle: str, where: object) -> TrustedKeys:
        """The keys with which to verify the bundle of this digest, which names `signer`."""
        if self.disowns(signer, bundle):
            raise VerificationFailed(
                f"{where} is signed by {self.revoked[signer].describe()}, and is not among the bundles that stay good."
                "\n  Export its source again."
            )
        pem = self.revoked[signer].public_pem if signer in self.revoked else None
        return {signer: pem} if pem else self


def resolve_trust(
    listed: TrustedKeys,
    pinned: Sequence[SignedStatement] = (),
    found: Sequence[SignedStatement] = (),
    is_older: IsOlder = lambda _key, _other: False,
) -> Trust:
    """Apply the statements that count to the keys that a reader lists.

    `pinned` statements come from the reader's own folder. `found` ones come from where a thief may write, so they
    revoke a listed key only on the word of a newer one. That is why a leaked key cannot revoke its successor.
    """
    revoked: dict[str, RevokedKey] = {}
    statements, own = [*pinned, *found], {signed.id for signed in pinned}

    def follow(chain: list[str], pem: bytes) -> None:
        """Accept the statements of the last key of a chain, in which each key has revoked the next."""
        root, signer, targets = chain[0], chain[-1], []
        for signed in statements:
            target = signed.statement.revoked
            if signed.signer != signer or target in chain or not signed.is_signed_by(pem):
                continue
            if signer in revoked and not revoked[signer].keeps(signed):
                continue
            if target in listed and signed.id not in own and not is_older(target, root):
                continue
            before = revoked.get(target, RevokedKey())
            new = () if any(item.id == signed.id for item in before.signed) else (signed,)
            revoked[target] = RevokedKey(before.signed + new)
            targets.append(target)
        for target in dict.fromkeys(targets):
            if target_pem := revoked[target].public_pem:
                follow([*chain, target], target_pem)

    def newest_first(key: str, other: str) -> int:
        return is_older(key, other) - is_older(other, key)

    # The newest key goes first, so that a key is known to be revoked before its own statements are looked at.
    roots = sorted({signed.signer for signed in statements} & listed.keys())
    if _is_contested(roots, statements):  # since asking which key is older reads the store
        roots.sort(key=cmp_to_key(newest_first))
    roots.sort(key=lambda key: any(signed.statement.revoked == key for signed in pinned))
    for root in roots:
        if root not in revoked:
            follow([root], listed[root])
    return Trust(listed, revoked)


def _is_contested(roots: Collection[str], statements: Sequence[SignedStatement]) -> bool:
    """Whether the order of the roots can matter: one is itself revoked, or two keys revoke a signer of statements."""
    revokers: dict[str, set[str]] = {signed.signer: set() for signed in statements}
    for signed in statements:
        revokers.get(signed.statement.revoked, set()).add(signed.signer)
    return any(len(keys) > (0 if signer in roots else 1) for signer, keys in revokers.items())
