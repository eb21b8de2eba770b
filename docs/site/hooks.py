"""Adds the repository's README, changelog and licence to the site, so that each exists once."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md", "LICENSE": "licence.md"}
LINK_TARGET = re.compile(r"(?<=\]\()[^)#]+")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for source, page in PAGES.items():
        text = LINK_TARGET.sub(_within_site, (ROOT / source).read_text("utf-8"))
        files.append(File.generated(config, page, content=text))
    return files


def _within_site(target: re.Match[str]) -> str:
    """A link from the repository's root, as a link from the site's root."""
    return PAGES.get(target[0], target[0].removeprefix("docs/"))
