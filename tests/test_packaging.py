"""What an install that is not editable gets."""

import configparser

from harness import ROOT


def test_every_package_is_installed():
    settings = configparser.ConfigParser(interpolation=None)
    settings.read(ROOT / "setup.cfg")
    in_the_tree = {
        ".".join(module.parent.relative_to(top.parent).parts)
        for top in (ROOT / "ralx", ROOT / "workers/ralx_workers")
        for module in top.rglob("*.py")
    }
    assert set(settings["options"]["packages"].split()) == in_the_tree
