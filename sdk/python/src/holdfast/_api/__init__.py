"""The clients of the HTTP API. Each operation is written once, as a coroutine, in the module of its resource."""
