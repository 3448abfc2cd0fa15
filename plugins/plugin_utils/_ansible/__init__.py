"""The adapters to ansible-core. No other package of plugin_utils imports Ansible."""
