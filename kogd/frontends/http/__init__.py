"""The HTTP front end: OpenAI's and llama.cpp's routes, and the playground."""

from kogd.frontends.http.server import serving_http

__all__ = ["serving_http"]
