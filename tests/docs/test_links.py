import re
from urllib.parse import urlsplit

from tests.docs.pages import PAGES, ROOT, each_page


def leads_somewhere(page, link):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = (page.path.parent / url.path).resolve() if url.path else page.path
    return target.exists() and (not url.fragment or url.fragment in PAGES[str(target.relative_to(ROOT))].anchors())


@each_page
def test_every_relative_link_leads_to_a_file_and_a_heading(page):
    assert [link for link in set(page.links()) if not leads_somewhere(page, link)] == []


@each_page
def test_every_path_into_the_repository_exists(page):
    folders = "agent_reach|sidecar|control_plane|proto|packaging|tests|scripts|benchmarks|deploy|examples|docs"
    paths = [span.content for span in page.spans("code_inline") if re.fullmatch(rf"({folders})/[\w./-]*", span.content)]
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_leads_to_the_index_and_the_index_lists_every_page():
    index = PAGES["docs/README.md"]
    listed = {str((index.path.parent / urlsplit(link).path).resolve().relative_to(ROOT)) for link in index.links()}
    assert index.name in PAGES["README.md"].links()
    assert set(PAGES) - listed == {"README.md", index.name}
