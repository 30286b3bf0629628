"""What the gateway reads of a request's body. The engine reads the rest."""

from http import HTTPStatus

import msgspec

from kvdash.fleet.gateway.answers import GatewayError


class RoutingFields(msgspec.Struct):
    """Nothing large becomes Python objects, which would hold up every stream on the event loop."""

    model: str
    cache_salt: msgspec.Raw = msgspec.Raw()
    messages: msgspec.Raw = msgspec.Raw()
    prompt: msgspec.Raw = msgspec.Raw()


def routing_fields(body: bytes) -> RoutingFields:
    try:
        return msgspec.json.decode(body, type=RoutingFields)
    except msgspec.ValidationError as error:
        detail = 'The body must be an object whose "model" is a deployment\'s name.'
        raise GatewayError(HTTPStatus.BAD_REQUEST, detail) from error
    except (ValueError, RecursionError) as error:
        raise GatewayError(HTTPStatus.BAD_REQUEST, f"The body is not valid JSON: {error}.") from error
