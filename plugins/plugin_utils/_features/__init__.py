"""Contains one package per feature. docs/architecture.md describes how to add one."""
