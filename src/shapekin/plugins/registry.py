"""Lookup of methods, readers and export formats by name, loading as few plugins as possible.

Name resolution is independent of the load order. The precedence is: shapekin itself, then a plugin
with an entry point of that name, then any other plugin. A tie is an error.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from shapekin.errors import InputError, PluginError
from shapekin.plugins.loading import Extensions, Plugin, Role, check_method, list_installed_plugins
from shapekin.plugins.options import did_you_mean
from shapekin.plugins.protocol import Method

_registered: dict[str, type[Method[Any]]] = {}


def register[MethodType: type[Method[Any]]](method: MethodType) -> MethodType:
    """Register `method` by name in this process, without packaging. Also a class decorator.

    Registering a name again replaces its method, so that a notebook cell can be rerun.
    """
    check_method(method)
    for plugin in list_installed_plugins():
        if method.name in plugin.names and plugin.load()["method"].get(method.name) is not method:
            raise PluginError(f"cannot register {method.name}: {plugin} already uses that name")
    _registered[method.name] = method
    return method


class Registry:
    """The installed plugins, each loaded on first use."""

    def __init__(self) -> None:
        self.plugins = list_installed_plugins()
        self._extensions: dict[Plugin, Extensions] = {}
        self._failures: dict[Plugin, PluginError] = {}

    def get_method(self, name: str) -> type[Method[Any]]:
        """Return the registered or installed method called `name`."""
        return _registered.get(name) or self.get_extension("method", name, _registered)

    def load_methods(self) -> dict[str, type[Method[Any]]]:
        """Return all usable methods, by name."""
        return self.load_extensions("method") | _registered

    def get_extension(self, role: Role, name: str, extra_names: Collection[str] = ()) -> Any:
        """Return the extension `name` of `role`, or raise InputError with a suggestion.

        `extra_names` are further candidates for the suggestion.
        """
        if provider := self._resolve_provider(role, name):
            return self._load_plugin_extensions(provider, role)[name]
        hint = did_you_mean(name, [*extra_names, *self.load_extensions(role)])
        lines = [f"unknown {role} {name!r}; {hint}", *map(str, self._failures.values())]
        raise InputError("\n".join(lines))

    def load_extensions(self, role: Role) -> dict[str, Any]:
        """Return the extensions of `role` by name, except those with a load error or a tie."""
        extensions = {}
        for name in self._list_names(role):
            with suppress(PluginError):
                if provider := self._resolve_provider(role, name):
                    extensions[name] = self._load_plugin_extensions(provider, role)[name]
        return extensions

    def list_problems(self, built_in: Mapping[Role, Collection[str]]) -> list[str]:
        """Load all plugins, and return messages for load errors and name conflicts.

        `built_in` has the names that shapekin itself provides in each role.
        """
        roles: tuple[Role, ...] = ("method", "reader", "format")
        lines = [
            line
            for role in roles
            for name in self._list_names(role)
            for line in self._describe_conflicts(role, name, name in built_in.get(role, ()))
        ]
        return list(dict.fromkeys([*map(str, self._failures.values()), *lines]))

    def _describe_conflicts(self, role: Role, name: str, is_built_in: bool) -> list[str]:
        providers = [
            plugin for plugin in self.plugins if name in self._load_plugin_extensions(plugin, role)
        ]
        if role == "reader" and not is_built_in and not any(name in p.names for p in providers):
            return [f"{p} needs an entry point named {name} for its reader" for p in providers]
        try:
            provider = None if is_built_in else self._resolve_provider(role, name)
        except PluginError as error:
            return [str(error)]
        winner = "shapekin" if provider is None or provider.is_built_in else provider
        return [
            f"the {role} {name} of {plugin} is ignored: {winner} takes precedence"
            for plugin in providers
            if plugin is not provider
        ]

    def _resolve_provider(self, role: Role, name: str) -> Plugin | None:
        """Return the plugin that provides `name`, by the precedence in the module docstring."""
        named_plugins = [plugin for plugin in self.plugins if name in plugin.names]
        built_in_plugins = [plugin for plugin in named_plugins if plugin.is_built_in]
        for tier in (built_in_plugins, named_plugins, self.plugins):
            providers = [
                plugin for plugin in tier if name in self._load_plugin_extensions(plugin, role)
            ]
            if len(providers) > 1:
                conflicting = " and ".join(map(str, providers))
                raise PluginError(
                    f"{conflicting} each provide a {role} {name}; uninstall all but one"
                )
            if providers:
                return providers[0]
            for plugin in tier:  # never fall back silently from a plugin that failed to load
                if plugin in named_plugins and plugin in self._failures:
                    raise self._failures[plugin]
        return None

    def _list_names(self, role: Role) -> list[str]:
        return sorted(
            {name for plugin in self.plugins for name in self._load_plugin_extensions(plugin, role)}
        )

    def _load_plugin_extensions(self, plugin: Plugin, role: Role) -> dict[str, Any]:
        if plugin not in self._extensions:
            try:
                self._extensions[plugin] = plugin.load()
            except PluginError as error:
                self._extensions[plugin], self._failures[plugin] = {}, error
        return self._extensions[plugin].get(role, {})
