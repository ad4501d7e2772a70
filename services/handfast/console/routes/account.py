"""Signing in and out."""

from fastapi import APIRouter, Request, Response, UploadFile
from fastapi.responses import RedirectResponse

from handfast.console.web import OWN_PAGE, AContext, AVisit, Text, cookie_name, render
from handfast.contracts.keys import PrivateKey
from handfast.contracts.refusal import Refusal

routes = APIRouter()


@routes.get("/sign-in")
async def sign_in_page(request: Request, context: AContext, ticket: str = "", then: str = "") -> Response:
    try:
        if ticket:
            return _signed_in(request, context.sign_ins.redeem(ticket), then)
    except Refusal as refusal:
        return render(request, "sign-in.html", 403, then=then, refusal=refusal)
    return render(request, "sign-in.html", then=then, refusal=None)


@routes.post("/sign-in")
async def sign_in(request: Request, context: AContext, key: UploadFile, then: Text = "") -> Response:
    remedy = "Choose the .pem file that was made for you, or ask whoever runs Handfast here."
    try:
        return _signed_in(request, context.sign_ins.begin(PrivateKey.from_pem(await key.read())), then)
    except ValueError:
        refusal = Refusal("key.invalid", "That file is not a Handfast key.", remedy)
    except Refusal as untrusted:
        refusal = Refusal(untrusted.code, "That key is not a person's, or is no longer trusted.", remedy)
    return render(request, "sign-in.html", 403, then=then, refusal=refusal)


@routes.post("/sign-out")
async def sign_out(request: Request, context: AContext, _: AVisit) -> Response:
    context.sign_ins.end(request.cookies[cookie_name(request)])
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(cookie_name(request))
    return response


def _signed_in(request: Request, cookie: str, then: str) -> Response:
    response = RedirectResponse(then if OWN_PAGE.fullmatch(then) else "/", 303)
    secure = request.scope["origin"].startswith("https:")
    response.set_cookie(cookie_name(request), cookie, httponly=True, samesite="lax", secure=secure)
    return response
