"""The validation split that training makes for a dataset without one, and the lists that a run saves of it."""

import filecmp
import hashlib
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dusknet.data.datasets import SPLITS, ClassifierSample, Dataset, DetectorSample
from dusknet.data.findings import Findings
from dusknet.data.folder import common_length
from dusknet.data.near_duplicates import near_duplicate_groups
from dusknet.errors import DusknetError
from dusknet.formats.files import read_lines

_SHARE, _LEAST_SHARE = 0.15, 0.1
"""The share of the pictures that the validation split aims at, and the share below which it is topped up."""


class Resplit(Dataset):
    """A dataset with some of its training pictures moved to a validation split."""

    def __init__(self, whole: Dataset, valid: set[Path]) -> None:
        super().__init__(whole.request)
        self._whole, self._valid = whole, valid
        self.format, self.is_classifier = whole.format, whole.is_classifier
        self.splits = tuple(split for split in SPLITS if split in ("valid", *whole.splits))

    def names(self, classes: int | None = None, cfg: Path | None = None) -> list[str]:
        return self._whole.names(classes, cfg)

    def pictures(self, split: str, findings: Findings | None = None) -> list[Path]:
        with self._reading(split, findings) as (source, found):
            return [path for path in self._whole.pictures(source, found) if self._has(split, path)]

    def detector_samples(
        self, split: str, classes: int | None, findings: Findings | None = None
    ) -> list[DetectorSample]:
        with self._reading(split, findings) as (source, found):
            return [
                each for each in self._whole.detector_samples(source, classes, found) if self._has(split, each.path)
            ]

    def classifier_samples(
        self, split: str, names: Sequence[str], findings: Findings | None = None
    ) -> list[ClassifierSample]:
        with self._reading(split, findings) as (source, found):
            return [
                each for each in self._whole.classifier_samples(source, names, found) if self._has(split, each.path)
            ]

    @contextmanager
    def _reading(self, split: str, findings: Findings | None) -> Iterator[tuple[str, Findings]]:
        """The whole dataset's split to read, and findings for it. Train and valid share theirs, which count once."""
        with self._gathering(findings) as found:
            yield "train" if split == "valid" else split, (own := Findings(""))
            found.extend(own)

    def _has(self, split: str, picture: Path) -> bool:
        return split == "test" or (picture in self._valid) == (split == "valid")

    def includes(self, path: Path) -> bool:
        return self._whole.includes(path)

    @property
    def backup(self) -> Path:
        return self._whole.backup

    def count(self, key: str) -> int | None:
        return self._whole.count(key)


def with_validation(data: Dataset, threads: int = 1, saved: Path | None = None) -> tuple[Dataset, str | None]:
    """The dataset with a validation split, and a line for the user if that had to be made.

    `saved` is the cfg of a run that is resumed, whose lists still hold.
    """
    if "valid" in data.splits:
        return data, None
    if saved and (resplit := with_saved_lists(data, saved)):
        return resplit, f"The validation pictures are those of {list_path(saved, 'valid')}"
    classes = _classes_of_pictures(data)
    groups = near_duplicate_groups(sorted(classes, key=_natural_order), threads)
    valid, note = _choose(groups, classes), "with near-duplicates on one side"
    largest = max(groups, key=len)
    if len(valid) < _LEAST_SHARE * len(classes) / 2 and (tail := round(_SHARE * len(largest))):
        valid.update(largest[-tail:])
        note = "the last by name, since most look alike: the score may flatter"
    if not valid or not any(classes[picture] for picture in valid):
        return data, "There are too few pictures to set some aside for validation, so the run is not scored"
    line = f"No validation split was given, so {len(valid):,} of the {len(classes):,} training pictures are set aside"
    if absent := set().union(*classes.values()).difference(*(classes[picture] for picture in valid)):
        names = {}
        with suppress(DusknetError):  # a .data file may leave the classes to the cfg
            names = dict(enumerate(data.names(data.count("classes"))))
        note += ". Too rare to be among them: " + ", ".join(names.get(each, str(each)) for each in sorted(absent)[:9])
    return Resplit(data, valid), f"{line}, {note}"


def _classes_of_pictures(data: Dataset) -> dict[Path, set[int]]:
    """The classes in each training picture. Warnings are left to the checks that follow."""
    found = Findings(data.command("check"))
    if data.is_classifier:
        samples = data.classifier_samples("train", data.names(data.count("classes")), found)
        classes = {path: {class_id} for path, class_id in samples}
    else:
        classes = {each.path: set(map(int, each.labels[:, 0])) for each in data.detector_samples("train", None, found)}
    found.warnings.clear()
    found.raise_or_warn()
    return classes


def _choose(groups: Sequence[Sequence[Path]], classes: Mapping[Path, set[int]]) -> set[Path]:
    """Whole groups for validation. Each group draws its own lot, so that new pictures leave the others in place."""
    totals = Counter(class_id for each in classes.values() for class_id in each)
    taken, valid = Counter[int](), set[Path]()
    drawn = sorted((_lot(group[0]), index) for index, group in enumerate(groups))
    for is_top_up in (False, True):
        for lot, index in drawn:
            group = groups[index]
            counts = Counter(class_id for picture in group for class_id in classes[picture])
            adds_class = any(not taken[class_id] for class_id in counts)
            is_wanted = (adds_class or len(valid) < _LEAST_SHARE * len(classes)) if is_top_up else lot < _SHARE
            # Training keeps at least half of the pictures, and half of each class.
            is_spared = 2 * (len(valid) + len(group)) <= len(classes) and all(
                2 * (taken[class_id] + count) <= totals[class_id] for class_id, count in counts.items()
            )
            if is_wanted and is_spared and group[0] not in valid:
                valid.update(group)
                taken += counts
    return valid


def _lot(picture: Path) -> float:
    """A number from 0 to 1 that depends only on a picture's name, and so outlasts a move or a change of format."""
    return int.from_bytes(hashlib.sha256(os.fsencode(unicodedata.normalize("NFC", picture.stem))).digest()[:6]) / 2**48


def _natural_order(path: Path) -> list[str]:
    """A sort key under which frame9 comes before frame10."""
    return [re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), part) for part in path.parts]


def list_path(cfg: Path, split: str) -> Path:
    """Where the run whose cfg this is keeps the list of a split's pictures."""
    return cfg.with_name(f"{cfg.stem}_{split}.txt")


def with_saved_lists(data: Dataset, cfg: Path) -> Dataset | None:
    """The dataset split as the run of this cfg split it, even if it has moved since. None if it is another dataset."""
    if "train" not in data.splits or not all(list_path(cfg, split).is_file() for split in ("train", "valid")):
        return None
    by_name = defaultdict(list)
    for picture in data.pictures("train", Findings("")):
        by_name[picture.name].append(picture)

    def found(split: str) -> tuple[set[Path], int]:
        listed = [Path(line.text.replace("\\", "/")) for line in read_lines(list_path(cfg, split)) if line.text]
        pairs = ((path, _nearest(path, by_name[path.name])) for path in listed if path.name in by_name)
        return {new for old, new in pairs if not old.is_file() or filecmp.cmp(old, new)}, len(listed)

    (train, train_count), (valid, valid_count) = found("train"), found("valid")
    is_same = 2 * len(train) > train_count and 2 * len(valid - train) > valid_count
    return Resplit(data, valid - train) if is_same else None


def _nearest(listed: Path, candidates: Sequence[Path]) -> Path:
    """The candidate whose path ends most like the listed one."""
    return max(candidates, key=lambda path: common_length(path.absolute().parts[::-1], listed.parts[::-1]))
