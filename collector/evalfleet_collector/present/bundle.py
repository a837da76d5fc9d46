"""The style and the script that every page holds, and the policy that allows only those."""

import hashlib
from base64 import b64encode
from functools import cache
from importlib.resources import files


@cache
def bundle(suffix: str) -> str:
    """Joins the assets of one kind. The others build on `page`, so it comes first."""
    assets = [
        each for each in (files("evalfleet_collector.present") / "assets").iterdir() if each.name.endswith(suffix)
    ]
    assets.sort(key=lambda asset: (asset.name != f"page{suffix}", asset.name))
    return "\n".join(asset.read_text(encoding="utf-8") for asset in assets)


def content_policy(served: bool) -> str:
    """Only our own style and script may apply, and a report can load and send nothing."""
    style, script = (b64encode(hashlib.sha256(bundle(kind).encode()).digest()).decode() for kind in (".css", ".js"))
    origins, images = ("'self'", "data: 'self'") if served else ("'none'", "data:")
    return (
        f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; img-src {images}; "
        f"base-uri 'none'; connect-src {origins}; form-action {origins}"
    )
