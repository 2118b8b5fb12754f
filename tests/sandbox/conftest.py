from tests.support.sandbox import planted  # noqa: F401
