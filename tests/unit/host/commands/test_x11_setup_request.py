"""The X11 connection setup request that the relay sends."""

import pytest

from ansible_collections.gpufleet.stack.plugins.module_utils._commands import x11_relay


@pytest.mark.parametrize(("byte_order", "header_fields"), [(b"l", "0b00000012001000"), (b"B", "000b000000120010")])
def test_build_setup_request_uses_client_byte_order(byte_order, header_fields):
    header = byte_order + b"\0" + bytes.fromhex(header_fields) + b"\0\0"
    assert x11_relay.build_setup_request(byte_order, 11, 0, b"c" * 16) == header + b"MIT-MAGIC-COOKIE-1\0\0" + b"c" * 16
