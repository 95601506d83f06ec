"""For mkdocs: the README is the site's home page, and the examples go with the site.

Links are written to work in the repository, where both lie outside this folder.
"""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parent.parent


def on_files(files: Files, config: MkDocsConfig) -> Files:
    outside = [*filter(Path.is_file, (ROOT / "examples").iterdir()), ROOT / "LICENSE"]
    outside += [ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]
    sources = {path.relative_to(ROOT).as_posix(): path for path in outside}
    for name, path in (sources | {"index.md": ROOT / "README.md"}).items():
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.src_uri in ("index.md", "CONTRIBUTING.md", "CHANGELOG.md"):
        return markdown.replace("](docs/", "](")
    markdown = markdown.replace("../README.md", "index.md")
    return re.sub(r"\.\./(?=examples/|CONTRIBUTING|CHANGELOG)", "", markdown)
