"""The `error` member that OpenAI's clients read. The gateway imports this, with no Starlette."""

from http import HTTPStatus


def error_object(status: int, message: str, param: str | None = None) -> dict[str, str | None]:
    client_kind = "rate_limit_error" if status == HTTPStatus.TOO_MANY_REQUESTS else "invalid_request_error"
    kind = "server_error" if status >= 500 else client_kind
    return {"message": message, "type": kind, "param": param, "code": HTTPStatus(status).name.lower()}
