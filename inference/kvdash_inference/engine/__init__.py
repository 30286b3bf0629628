"""Loading, profiling, the step loop, sampling and the HTTP server."""
