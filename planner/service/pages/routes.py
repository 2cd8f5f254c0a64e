"""Every page behind one router. Only the stylesheet and the icon are open to strangers."""

from importlib.resources import files

from fastapi import APIRouter, Depends, Response

from eviction_planner.service.access import signed_in_reviewer
from eviction_planner.service.pages import audit, record, reviews

router = APIRouter(include_in_schema=False)
router.include_router(reviews.router, dependencies=[Depends(signed_in_reviewer)])
router.include_router(audit.router, dependencies=[Depends(signed_in_reviewer)])
router.include_router(record.router, dependencies=[Depends(signed_in_reviewer)])


@router.get("/static/style.css")
def stylesheet() -> Response:
    return _static("style.css", "text/css")


@router.get("/static/icon.svg")
def icon() -> Response:
    """Without one, browsers ask for /favicon.ico, which the proxy would send upstream."""
    return _static("icon.svg", "image/svg+xml")


def _static(name: str, media_type: str) -> Response:
    content = files("eviction_planner.service.pages").joinpath("static", name).read_bytes()
    return Response(content, media_type=media_type, headers={"cache-control": "max-age=300"})
