"""The schema of a user's own data: each entry under `data` in a study file is one `Source`."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _text(value: object) -> object:
    """Turn a number back into text, since YAML reads a column that is called 2024 as a number."""
    return str(value) if isinstance(value, int | float) else value


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("should name an encoding, such as cp1251 or shift_jis") from None


def _one_or_two(names: list[str]) -> list[str]:
    if len(names) not in (1, 2):
        raise ValueError("should name one column, or two for a pair of texts")
    return names


def listed(value: object) -> list[Any]:
    """Return a list as it is, and any other value as a list of one."""
    return value if isinstance(value, list) else [value]


Name = Annotated[str, BeforeValidator(_text)]
Names = Annotated[list[Name], BeforeValidator(listed)]
Label = Annotated[int, Field(ge=0)] | Annotated[str, Field(pattern=r"^#[0-9a-fA-F]{6}$")]


class Section(BaseModel):
    """A part of a config. Each field's docstring is its entry in the reference."""

    model_config = ConfigDict(
        frozen=True, strict=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class TableSource(Section):
    """A user's table: its file, its target, and options for how it is read and split.

    Example:
        >>> TableSource(table="houses.csv", target="price", ignore="id").ignore
        ['id']
    """

    table: str
    """A CSV, TSV or JSON Lines file, which may be compressed, or an xlsx or Parquet file."""
    target: Name
    """The column to predict."""
    text: Annotated[Names, AfterValidator(_one_or_two)] | None = None
    """A column of text, or `[a, b]` for a pair of texts, as the only input of a model `hf:NAME`."""
    task: Literal["auto", "regression", "classification"] = "auto"
    """The task. `auto` classifies a target of text, of two values, or of up to 10 whole numbers."""
    split: Literal["auto", "random", "stratified", "ordered"] = "auto"
    """How rows are split. `auto` stratifies classes, and splits a time series by time. `ordered`
    trains on the file's first rows and tests on its last."""
    group_copies: bool = True
    """Whether copies and near-copies of a row stay on one side of each split."""
    group: Name | None = None
    """A column whose equal values stay on one side of each split."""
    time: Name | None = None
    """A column of dates or numbers: the earliest rows train and the latest test."""
    split_column: Name | None = None
    """A column that says `train`, `test` and, if you like, `validation`."""
    ignore: Names = Field(default_factory=list)
    """Columns to leave out."""
    categorical: Names = Field(default_factory=list)
    """Columns to treat as categories, whatever they look like."""
    numeric: Names = Field(default_factory=list)
    """Columns to treat as plain numbers, even if they look like codes or row identifiers, or hold
    sentinel values such as -999."""
    dated: Names = Field(default_factory=list)
    """Columns to treat as dates, such as 20240131."""
    logarithmic: Names | None = None
    """Columns to log-transform; null for those with a long tail."""
    missing: Names = Field(default_factory=list)
    """Further markers of a missing value, such as `unknown` or `-1`."""
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    """The encoding of a text file, such as `cp1251`; null for UTF-8, UTF-16 or Windows-1252."""
    sheet: Name | None = None
    """A workbook's sheet; null for the one that has the target."""
    decimal: Literal["auto", "point", "comma"] = "auto"
    """The decimal mark, for a file that does not show it."""
    dates: Literal["auto", "day-first", "month-first"] = "auto"
    """How to read 01/02/2024, for a file that does not show it."""
    summary_rows: Literal["auto", "drop", "keep"] = "auto"
    """What to do with rows that look like summaries but are not exact sums, such as averages.
    `auto` stops and asks."""
    letter_case: Literal["auto", "ignore", "keep"] = "auto"
    """Whether `Yes` and `yes` are one label. `auto` joins words, but not codes such as `Aa`."""

    @model_validator(mode="after")
    def _one_rule_for_splitting(self) -> Self:
        split = None if self.split == "auto" else self.split
        rules = [split, self.group, self.time, self.split_column]
        if sum(rule is not None for rule in rules) > 1:
            raise ValueError("takes only one of split, group, time and split_column")
        return self


class ImageSource(Section):
    """A user's images: a folder for each class, or a folder of images and one of their masks.

    Example:
        >>> source = ImageSource(folder="scans", masks="labels", classes={"skin": 0, "mole": 1})
    """

    folder: str
    """The images' folder. It holds a folder for each class, or with `masks` the images to
    segment."""
    masks: str | None = None
    """A folder with one mask for each image, under the image's own name."""
    classes: dict[Name, Label] | None = None
    """A map from each class's name to its index or `"#rrggbb"`; null for what the masks hold."""
    void: Label | None = None
    """The index or colour of pixels that do not count; null for 255 among class indices."""
    group: Name | None = None
    """Images that stay on one side of the split: `folder` for those whose folders have one name,
    or a regular expression that finds a video or a patient in each path."""
    group_copies: bool = True
    """Whether copies and near-copies of an image stay on one side of the split."""
    pages: Literal["single", "first"] = "single"
    """`single` refuses TIFF stacks and animations, and `first` reads their first page."""


class ModuleSource(Section):
    """A user's LightningDataModule, and the arguments to build it with.

    Example:
        >>> source = ModuleSource(datamodule="data.py:Signals", arguments={"length": 128})
    """

    datamodule: str
    """`FILE:NAME`: a LightningDataModule's class, or a function that returns one."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Its keyword arguments."""
    group_copies: bool = True
    """Whether an example's copies in other loaders are found by their content, and left out."""


Source = TableSource | ImageSource | ModuleSource
"""Any description of a user's own data."""
SOURCES: dict[str, type[Source]] = {
    "table": TableSource,
    "folder": ImageSource,
    "datamodule": ModuleSource,
}
"""The kinds of source, by the key whose presence marks each."""

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
LIST_KEYS = ("ignore", "categorical", "numeric", "dated", "logarithmic", "missing")
PATH_KEYS = ("table", "folder", "masks", "datamodule")
