"""The ZeroMQ front end, which the language server and the command line use."""
