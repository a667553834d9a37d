"""The settings that a function's `config` may be, under the name by which programs import them."""

from coldchain.config.settings import Config, Settings, load_settings

__all__ = ["Config", "Settings", "load_settings"]
