"""What the datasets that labelling tools export have in common, and those with a folder for each class."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from dusknet.data.datasets import SPLITS, ClassifierSample, Dataset, DetectorSample, Request
from dusknet.data.findings import Findings
from dusknet.data.folder import Folder
from dusknet.errors import DusknetError
from dusknet.formats.names import read_names
from dusknet.formats.split_names import split_named


class Export(Dataset):
    """A dataset whose names and splits are known once it is opened. Each picture is in one split."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._names: list[str] = read_names(request.names, None, request.encoding) if request.names else []
        self._pictures: dict[str, list[Path]] = {}
        self._opening = Findings(self.command("check"))
        """What was found while opening, to be reported with any split that is read."""

    def _set_splits(self, listed: Mapping[str, Iterable[Path]]) -> None:
        """Keeps a picture that is listed in two splits in the later one, so that nothing is scored on its training."""
        splits = {split: dict.fromkeys(listed.get(split, ())) for split in SPLITS}
        if splits["valid"] == splits["train"]:  # the usual way to say that there is no validation split
            splits["valid"] = {}
        for index, split in enumerate(SPLITS):
            for later in SPLITS[index + 1 :]:
                for picture in [picture for picture in splits[later] if picture in splits[split]]:
                    self._opening.warnings[f"pictures left out of {split}, as they are in {later}"].append(str(picture))
                    del splits[split][picture]
        self._pictures = {split: list(pictures) for split, pictures in splits.items() if pictures}
        self.splits = tuple(self._pictures)
        if not self.splits:
            self._opening.warnings.clear()
            self._opening.raise_or_warn()
            raise DusknetError(
                f"{self.path}: none of the pictures that its labels name is there; put them beside those"
            )

    def names(self, classes: int | None = None, cfg: Path | None = None) -> list[str]:
        self._check_class_count(len(self._names), self.request.names or self.path, classes, cfg)
        return self._names

    def pictures(self, split: str, findings: Findings | None = None) -> list[Path]:
        if split not in self.splits:
            problem = f"it has no {split} split, only {' and '.join(self.splits)}"
            raise DusknetError(f"{self.path}: {problem}; splits are known by the names of folders and label files")
        with self._gathering(findings) as found:
            found.extend(self._opening)
        return self._pictures[split]

    def detector_samples(
        self, split: str, classes: int | None, findings: Findings | None = None
    ) -> list[DetectorSample]:
        with self._gathering(findings) as found:
            samples = self._detector_samples(self.pictures(split, found), classes, found)
            if not found.errors and split != "test" and not any(len(sample.labels) for sample in samples):
                found.errors["lists without labels"].append(f"{self.path}: no picture in {split} has any label")
        return samples

    def _detector_samples(self, pictures: list[Path], classes: int | None, found: Findings) -> list[DetectorSample]:
        raise DusknetError(f"{self.path}: it has a folder for each class and no boxes, so it is for a classifier")

    def classifier_samples(
        self, split: str, names: Sequence[str], findings: Findings | None = None
    ) -> list[ClassifierSample]:
        raise DusknetError(f"{self.path}: it has boxes, so it is for a detector; a classifier needs class folders")

    def includes(self, path: Path) -> bool:
        folders = {picture.parent for pictures in self._pictures.values() for picture in pictures}
        return path.parent.resolve() in {folder.resolve() for folder in folders}


class ClassFolders(Export):
    """A classifier's pictures in a folder for each class, at the top or inside a folder for each split."""

    format, is_classifier = "class folders", True

    def __init__(self, request: Request, folder: Folder) -> None:
        super().__init__(request)
        places = class_places(folder)
        self._classes = {picture: name for picture, (_, name) in places.items()}
        self._names = self._names or sorted(set(self._classes.values()))
        for picture in folder.pictures:
            if picture not in places:
                self._opening.warnings["pictures that are left out, as no class's folder has them"].append(str(picture))
        self._set_splits({split: [each for each in places if places[each][0] == split] for split in SPLITS})

    def classifier_samples(
        self, split: str, names: Sequence[str], findings: Findings | None = None
    ) -> list[ClassifierSample]:
        ids, pictures = {name: index for index, name in enumerate(names)}, self.pictures(split, findings)
        if unknown := {self._classes[picture] for picture in pictures} - ids.keys():
            raise DusknetError(f"{self.request.names}: it lacks the class {min(unknown)}; add a line for each folder")
        return [ClassifierSample(picture, ids[self._classes[picture]]) for picture in pictures]


def class_places(folder: Folder) -> dict[Path, tuple[str, str]]:
    """The split and class of each picture, or nothing if the folders do not look like classes."""
    places = {picture: folder.folders_of(picture) for picture in folder.pictures if folder.folders_of(picture)}
    if all(split_named(parts[0]) for parts in places.values()):  # a class may be called train, but not every class
        classed = {each: (split_named(parts[0]) or "", parts[1]) for each, parts in places.items() if len(parts) > 1}
    else:
        classed = {picture: ("train", parts[0]) for picture, parts in places.items()}
    return classed if len({name.lower() for _, name in classed.values()} - {"images", "jpegimages"}) > 1 else {}
