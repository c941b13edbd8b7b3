"""The errors of a session that the server reports with their own HTTP status."""


class RequestConflictError(Exception):
    """The request does not fit the current state, so nothing changed. The page displays the message."""


class ResourceNotFoundError(Exception):
    """The request names something that does not exist, or that its link does not open. The response is the same."""
