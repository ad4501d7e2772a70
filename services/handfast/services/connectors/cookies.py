"""The cookies of one session, kept by the standard library's rules."""

import urllib.request
from email.message import Message
from http.cookiejar import CookieJar
from types import SimpleNamespace
from typing import Any

from handfast.services.connectors.messages import Reply, Request


class Cookies:
    def __init__(self) -> None:
        self._jar = CookieJar()

    def keep(self, request: Request, reply: Reply) -> None:
        headers = Message()
        for name, value in reply.header_lines:
            if name == "set-cookie":
                headers[name] = value
        response: Any = SimpleNamespace(info=lambda: headers)
        self._jar.extract_cookies(response, urllib.request.Request(str(request.url)))

    def add_to(self, request: Request) -> None:
        """In place of any that it has."""
        request.headers.popall("Cookie", None)
        self._jar.add_cookie_header(carrier := urllib.request.Request(str(request.url)))
        request.headers.update(carrier.header_items())

    def value_of(self, name: str) -> str:
        return next((cookie.value or "" for cookie in self._jar if cookie.name == name), "")
