from tests.unit.host.resources.user_host import host

__all__ = ["host"]
