from fixtures import serve  # noqa: F401
