"""The record of declared access, and the revocation of access that is no longer declared."""
