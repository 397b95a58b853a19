"""Print pip constraints that pin each library to the lowest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["postgres"]:
    name, version = re.fullmatch(r"([\w.-]+)(?:\[\w+\])?[>=]=([\d.]+)(?:;.*)?", requirement).groups()
    print(f"{name}=={version}")
