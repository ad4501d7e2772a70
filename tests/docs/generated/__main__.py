from tests.docs.generated import KEPT_IN_PAGES, filled
from tests.support.pages import DOCS

for page in DOCS.rglob("*.md"):
    text = page.read_text()
    if (fresh := filled(text, KEPT_IN_PAGES)) != text:
        page.write_text(fresh)
        print(page)
