"""Which image on one side goes with which on the other."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from halofuse.cli.errors import NothingToPairError, UsageError
from halofuse.cli.kinds import VIDEO, is_image, is_unread_image, is_video, split
from halofuse.cli.listing import (
    File,
    Listing,
    Rules,
    check_exists,
    composed,
    is_many,
    list_images,
    natural,
)

ORDERS: dict[str, Callable[[str], Any]] = {"numbers": natural, "text": str}


@dataclass(frozen=True, slots=True)
class Pair:
    name: str  # the relative path in A, or failing that in B
    stem: str  # unique among the pairs
    view: str  # the truth's stem, which every result for it shares, and its mask
    a: Path | None = None
    b: Path | None = None
    error: str | None = None
    mask: Path | None = None

    @property
    def folder(self) -> str:
        """The first-level one, or "." for a file at the top."""
        return self.view.partition("/")[0] if "/" in self.view else "."


@dataclass(frozen=True)
class Pairing:
    pairs: list[Pair]
    images: list[Path]  # all that were found, paired or not
    passed_over: list[str]  # visible files of other kinds


def _grouped(stems: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for stem in stems:
        groups.setdefault(key(stem), []).append(stem)
    return groups


def _preferred(files: list[File], prefer: Sequence[str]) -> list[File]:
    for extension in prefer:
        if chosen := [file for file in files if split(file.name)[1] == extension]:
            return chosen
    return files


def _pairs_of(view: str, in_a: list[File], in_b: list[File], rules: Rules) -> Iterator[Pair]:
    in_a, in_b = _preferred(in_a, rules.prefer), _preferred(in_b, rules.prefer)
    of_a, of_b = ({split(file.name)[1]: file for file in files} for files in (in_a, in_b))
    suffixed = {file.stem for file in in_a if rules.without_suffix(file.stem) != file.stem}
    if len(in_a) == len(in_b) == 1:
        yield Pair(
            in_a[0].name, rules.without_suffix(in_a[0].stem), view, in_a[0].path, in_b[0].path
        )
    elif len(in_b) == 1 and len(suffixed) == len(in_a):  # several results, each with its --suffix
        yield from (Pair(file.name, file.stem, view, file.path, in_b[0].path) for file in in_a)
    elif of_a.keys() == of_b.keys() and len(of_a) == len(in_a) == len(in_b):
        for extension, file in of_a.items():
            yield Pair(file.name, file.name, view, file.path, of_b[extension].path)
    else:
        files, kinds = (in_a, of_a) if len(in_a) > len(in_b) else (in_b, of_b)
        remedy = (
            f"choose with --prefer {' or '.join(kind[1:] for kind in kinds)}"
            if len(kinds) == len(files)
            else "rename one, or choose with a pattern"
        )
        listed = " and ".join(str(file.path) for file in files)
        yield Pair(in_a[0].name, view, view, error=f"{listed} have the same name; {remedy}")


def _likeness(stem: str) -> str:
    """The same for names that differ only in case, spaces and leading zeros."""
    return re.sub(r"\s|(?<![0-9])0+(?=[0-9])", "", stem.casefold())


def _why_missing(listing: Listing) -> Callable[[str], str]:
    lookalikes = {_likeness(file.stem): file.name for file in [*listing.others, *listing.files()]}

    def why(stem: str) -> str:
        message = f"no partner in {listing.source}"
        if near := lookalikes.get(_likeness(stem)):
            cause = "whose name differs" if is_image(near) else "which is no format read here"
            return f"{message}; it has {near}, {cause}"
        start = stem.rfind("/") + 1
        ends = (end for end in range(len(stem) - 1, start, -1) if not stem[end].isdigit())
        if end := next((end for end in ends if stem[:end] in listing.images), None):
            partner = listing.images[stem[:end]][0].name
            return f"{message}; --suffix={stem[end:]} would pair it with {partner}"
        return message

    return why


def _by_name(a: Listing, b: Listing, rules: Rules) -> Iterator[Pair]:
    """Case is ignored where each side has just one spelling of a name."""
    partners = {stem: stem for stem in a.images if stem in b.images}
    of_a, of_b = (_grouped(side.images, str.casefold) for side in (a, b))
    for folded, spellings in of_a.items():
        if len(spellings) == len(of_b.get(folded, ())) == 1:
            partners[spellings[0]] = of_b[folded][0]
    not_in_a, not_in_b = _why_missing(a), _why_missing(b)
    for stem, files in a.images.items():
        if view := partners.get(stem):
            yield from _pairs_of(view, files, b.images[view], rules)
        else:
            for name, _, path in _preferred(files, rules.prefer):
                yield Pair(name, name, stem, a=path, error=not_in_b(stem))
    for stem in b.images.keys() - partners.values():
        for name, _, path in _preferred(b.images[stem], rules.prefer):
            yield Pair(name, name, stem, b=path, error=not_in_a(stem))


def _unread(listings: Sequence[Listing], rules: Rules) -> Iterator[Pair]:
    """Views that are only in formats that are not read, which must not just drop out of a mean."""
    seen = {stem.casefold() for listing in listings for stem in listing.images}
    for name, stem, path in (file for listing in listings for file in listing.others):
        if is_unread_image(name) and (view := rules.without_suffix(stem)).casefold() not in seen:
            seen.add(view.casefold())
            error = f"{path} is in no format read here; convert it, or leave it out with --exclude"
            yield Pair(name, name, view, error=error)


def _by_order(a: Listing, b: Listing, rules: Rules) -> Iterator[Pair]:
    """Within each folder. One missing file would shift the rest, so the counts must agree."""
    orders = [ORDERS[rules.pair_by]] if rules.pair_by in ORDERS else list(ORDERS.values())
    of_a, of_b = (_grouped(side.images, lambda stem: stem.rpartition("/")[0]) for side in (a, b))
    for folder in of_a.keys() | of_b.keys():
        in_a, in_b = of_a.get(folder, []), of_b.get(folder, [])
        if len(in_a) != len(in_b):
            counts = f"{a.source} has {len(in_a)} and {b.source} {len(in_b)}"
            error = f"cannot be paired by order: {counts}" + f" in {folder}" * bool(folder)
            for stem in in_b or in_a:
                name, _, path = (b if in_b else a).images[stem][0]
                yield Pair(name, name, stem, None if in_b else path, path if in_b else None, error)
            continue
        partners, *others = (
            dict(zip(sorted(in_a, key=order), sorted(in_b, key=order), strict=True))
            for order in orders
        )
        if any(other != partners for other in others):
            raise UsageError(
                f"the order of {Path(a.source, folder)} and {Path(b.source, folder)} is in doubt; "
                f"--pair numbers puts 2 before 10, and --pair text 10 before 2, as Python sorts"
            )
        for stem, view in partners.items():
            yield from _pairs_of(view, a.images[stem], b.images[view], rules)


def _with_one(many: Listing, one: Path, is_first: bool, rules: Rules) -> Iterator[Pair]:
    for view, found in many.images.items():
        for name, stem, path in (files := _preferred(found, rules.prefer)):
            paths = (one, path) if is_first else (path, one)
            yield Pair(name, stem if len(files) == 1 else name, view, *paths)


def _separate(listings: Sequence[Listing], files: Sequence[Path], sources: str) -> None:
    """A file that both sides list stays with the one that names it more closely, so that none is
    paired with itself. A link to it is another file, as is a copy."""
    real = cache(os.path.realpath)

    def place(path: Path) -> tuple[str, str]:
        return real(path.parent), path.name

    stems = [{place(file.path): len(file.stem) for file in each.files()} for each in listings]
    stems += [{place(path): 0} for path in files]
    shared = stems[0].keys() & stems[1].keys()
    for listing, own, other in zip(listings, stems, stems[::-1], strict=False):
        yielded = {at for at in shared if other[at] <= own[at]}
        for stem, found in list(listing.images.items()) if yielded else ():
            listing.images[stem] = [file for file in found if place(file.path) not in yielded]
            if not listing.images[stem]:
                del listing.images[stem]
    ties = sorted(os.path.join(*at) for at in shared if stems[0][at] == stems[1][at])
    if ties or not all(listing.images or listing.unreadable for listing in listings):
        twice = ties[0] if ties else os.path.join(*min(shared))
        raise NothingToPairError(
            f"{sources} both name {twice}, and a file is never paired with itself; tell the two "
            f"sides apart with patterns, as in 'out/*_fake_B.png' 'out/*_real_B.png'"
        )


def pair_up(a: Path, b: Path | None, rules: Rules) -> Pairing:
    """Each is a file, a folder or a pattern. Without `b`, each file holds both images."""
    sources = [a] if b is None else [a, b]
    for source in sources:
        check_exists(source)
    files = [source for source in sources if not is_many(source)]
    if len(files) == len(sources):
        name = composed(a.name)
        stem = rules.without_suffix(split(name)[0])
        return Pairing([Pair(name, stem, stem, a, b or a)], sources, [])
    if files and is_video(files[0].name):
        raise UsageError(f"{files[0]} {VIDEO}")

    sides = zip(sources, sources[::-1], strict=True)
    listings = [list_images(source, other, rules) for source, other in sides if source not in files]
    if b is None:
        pairs = list(_by_name(listings[0], listings[0], rules))
    else:
        _separate(listings, files, f"{a} and {b}")
        if files:
            pairs = list(_with_one(listings[0], files[0], a in files, rules))
        else:
            paired = _by_name if rules.pair_by == "name" else _by_order
            pairs = list(paired(listings[0], listings[1], rules))
    pairs += _unread(listings, rules)
    for listing in listings:
        pairs += [Pair(n, n, f"{n}/", error=error) for n, error in listing.unreadable.items()]
    return Pairing(
        sorted(pairs, key=lambda pair: natural(pair.name)),
        files + [file.path for listing in listings for file in listing.files()],
        [str(file.path) for listing in listings for file in listing.others],
    )


def with_masks(pairing: Pairing, rules: Rules) -> Pairing:
    """From a folder or a pattern, by name, or one file for every pair."""
    if (source := rules.masks) is None:
        return pairing
    check_exists(source)
    if not is_many(source):
        pairs = [replace(pair, mask=source) for pair in pairing.pairs]
        return replace(pairing, pairs=pairs, images=[*pairing.images, source])
    listing = list_images(source, source, replace(rules, exclude=()))
    spellings = _grouped(listing.images, str.casefold)

    def named(stem: str) -> list[File]:
        stems = [stem] if stem in listing.images else spellings.get(stem.casefold(), [])
        return [file for each in stems for file in listing.images[each]]

    def masked(pair: Pair) -> Pair:
        if pair.error or pair.b is None:
            return pair
        # COLMAP names the mask of x.jpg x.jpg.png.
        found = named(pair.view) or named(pair.view + pair.b.suffix)
        masks = [file.path for file in _preferred(found, rules.prefer)]
        if len(masks) == 1:
            return replace(pair, mask=masks[0])
        several = f"{' and '.join(map(str, masks))} could each be its mask; choose with --prefer"
        return replace(pair, error=several if masks else f"no mask in {source}")

    pairs = [masked(pair) for pair in pairing.pairs]
    masks = [file.path for file in listing.files()]
    return replace(pairing, pairs=pairs, images=[*pairing.images, *masks])
