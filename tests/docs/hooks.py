"""What MkDocs does to each page before it renders it."""

import re
from pathlib import Path

from tests.docs import generated

LINK = re.compile(r"\[([^\]]*)\]\((\.\./[^)#]*)[^)]*\)")


def on_page_markdown(markdown, page, config, files):
    def without_links_into_the_source(link):
        """They work in the repository, but the built manual holds only docs/."""
        target = (Path(page.file.abs_src_path).parent / link[2]).resolve()
        docs = Path(config.docs_dir).resolve()
        if target.is_relative_to(docs) or not target.exists():
            return link[0]
        path = str(target.relative_to(docs.parent))
        return f"`{path}`" if link[1].strip("`") == path else f"{link[1]} (`{path}`)"

    return LINK.sub(without_links_into_the_source, generated.filled(markdown, generated.ALL))
