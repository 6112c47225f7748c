"""The frame of every web page that `plumb` writes: one file, light or dark, that loads nothing."""

import base64
import hashlib
import json
from html import escape
from importlib.resources import files
from typing import Any


def web_page(title: str, body: str, style: str = "", script: str = "", data: Any = None) -> str:
    """`body` is markup. The script, the only one that may run, finds `data` in `#data`."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    theme = (files(__package__) / "theme.css").read_text(encoding="utf-8")
    # With no "<" in it, the data cannot end its element or open a comment.
    payload = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    scripts = (
        f'<script id="data" type="application/json">{payload}</script><script>{script}</script>'
    )
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{escape(title)}</title>
<style>{theme}{style}</style>
</head>
<body>
{body}
{scripts if script else ""}
</body>
</html>
"""
