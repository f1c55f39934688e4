"""A gRPC proxy for a Spark Connect server that rejects the operations that managed platforms forbid."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from pyspark.sql.connect import proto

from tests.processes import LOOPBACK

ROW_FILTERED_TABLE = "guarded_source"
"""A table on which time travel is rejected, as it is on a table with a row filter."""
_STREAMING_METHODS = ("ExecutePlan", "ReattachExecute")
_UNLIMITED_MESSAGE_SIZE = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]


def _find_forbidden_operation(method, request):
    """Return the name of the forbidden operation in the serialized `request`, or None."""
    if method == "Config" and proto.ConfigRequest.FromString(request).operation.HasField("set"):
        return "conf"
    if method == "AnalyzePlan" and proto.AnalyzePlanRequest.FromString(request).HasField("persist"):
        return "persist"
    statement = re.search(rb"CREATE SCHEMA|OPTIMIZE |VACUUM ", request)
    if statement:
        return statement[0].decode().strip()
    if ROW_FILTERED_TABLE.encode() in request and b"versionasof" in request.lower():
        return "time travel"
    return None


class _RestrictedHandler(grpc.GenericRpcHandler):
    """A handler that forwards allowed calls to `channel`, and counts the others in `rejection_counts`."""

    def __init__(self, channel):
        self._channel = channel
        self.rejection_counts = Counter()

    def service(self, call):
        method = call.method.rpartition("/")[2]

        def forward_stream(request, context):
            operation = _find_forbidden_operation(method, request)
            if operation:
                self.rejection_counts[operation] += 1
                context.abort(grpc.StatusCode.PERMISSION_DENIED, f"{operation} is not allowed on this platform")
            try:
                if method in _STREAMING_METHODS:
                    yield from self._channel.unary_stream(call.method)(request)
                else:
                    yield self._channel.unary_unary(call.method)(request)
            except grpc.RpcError as error:
                context.set_trailing_metadata(error.trailing_metadata())
                context.abort(error.code(), error.details())

        def forward_unary(request, context):
            return next(forward_stream(request, context))

        if method in _STREAMING_METHODS:
            return grpc.unary_stream_rpc_method_handler(forward_stream)
        return grpc.unary_unary_rpc_method_handler(forward_unary)


@contextmanager
def start_restricted_proxy(server_url):
    """Yield the proxy's URL, and a live Counter of rejected requests by operation."""
    with grpc.insecure_channel(server_url.removeprefix("sc://"), _UNLIMITED_MESSAGE_SIZE) as channel:
        handler = _RestrictedHandler(channel)
        proxy = grpc.server(ThreadPoolExecutor(16), [handler], options=_UNLIMITED_MESSAGE_SIZE)
        port = proxy.add_insecure_port(f"{LOOPBACK}:0")
        proxy.start()
        try:
            yield f"sc://{LOOPBACK}:{port}", handler.rejection_counts
        finally:
            proxy.stop(0).wait()
