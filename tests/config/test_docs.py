import re

import pytest

from config.loading import load_settings
from config.settings import Settings, setting_names
from tests.support.processes import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def test_every_setting_is_documented():
    text = (REPOSITORY / "docs/configuration.md").read_text()
    assert [name for name in setting_names() if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_config_examples_load_and_the_links_lead_somewhere(page, tmp_path):
    text = page.read_text()
    for example in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL):
        if example.partition(":")[0] in Settings.model_fields:
            (tmp_path / "example.yml").write_text(example)
            assert load_settings(tmp_path / "example.yml").model_fields_set

    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_architecture_uses_the_codes_own_names():
    files = [*REPOSITORY.glob("proxy/**/*.py"), *REPOSITORY.glob("ring/*.py")]
    files.append(REPOSITORY / "hatch_build.py")
    defined = set(re.findall(r"(?:class|def) (\w+)", "".join(file.read_text() for file in files)))
    text = (REPOSITORY / "docs/architecture.md").read_text()
    for name in re.findall(r"`([A-Z][a-z]\w+(?:\.\w+)?)`", text):
        assert set(name.split(".")) <= defined
    for path in re.findall(r"`([\w/]+\.py)`", text):
        assert any(str(file).endswith(f"/{path}") for file in files), path
