"""Makes a Python in a subagent's worktree import the worktree's code, wherever that Python is installed.

Python imports this module at its start, because its directory is on PYTHONPATH. An editable install in an environment
that was not copied, such as conda's or the system's, would otherwise import from the user's checkout.
"""

import os
import site
import sys

# Pairs of lines: a directory of the user's, and the worktree's copy of it. The longest come first.
_lines = os.environ.get("PI_SUBAGENT_REDIRECTS", "").splitlines()
_redirects = list(zip(_lines[::2], _lines[1::2]))
_user_base = os.environ.get("PI_SUBAGENT_PYTHON_BASE")


def _is_inside(directory, path):
    return path == directory or path.startswith(directory + os.sep)


def _redirect(path):
    """Returns the worktree's path for one in the checkout, and any other path as it is."""
    if not os.path.isabs(path):
        return path
    real = os.path.realpath(path)
    for source, copy in _redirects:
        if _is_inside(source, real):
            # An interpreter that is installed inside the checkout keeps its own library.
            prefixes = [os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix)]
            is_own = any(_is_inside(source, prefix) and _is_inside(prefix, real) for prefix in prefixes)
            return path if is_own or source == copy else copy + real[len(source) :]
    return path


class _RedirectingFinder:
    """Wraps the import hook of an editable install, which maps a package's name straight to its directory."""

    def __init__(self, finder):
        self._finder = finder

    def __getattr__(self, name):
        return getattr(self._finder, name)

    def find_spec(self, name, path=None, target=None):
        spec = self._finder.find_spec(name, path, target)
        if spec is None or not spec.origin or _redirect(spec.origin) == spec.origin:
            return spec
        from importlib.util import spec_from_file_location

        origin = _redirect(spec.origin)
        return spec_from_file_location(name, origin) if os.path.exists(origin) else None


class _PipWatcher:
    """Makes pip install into the worktree's own user site, where it would have changed the user's packages."""

    def find_spec(self, name, path=None, target=None):
        has_destination = any(word.split("=")[0] in ("-t", "--target", "--prefix", "--root") for word in sys.argv)
        if name == "pip._internal" and "install" in sys.argv and not has_destination:
            os.environ.update(PYTHONUSERBASE=_user_base, PIP_USER="1")
            site.USER_BASE, site.USER_SITE, site.ENABLE_USER_SITE = _user_base, _user_site(), True
            # sysconfig remembers the user base, and a .pth file may have asked for it already.
            import sysconfig

            sysconfig.get_config_vars()["userbase"] = _user_base


def _user_site():
    if os.name == "nt":
        return os.path.join(_user_base, "Python" + sys.winver.replace(".", ""), "site-packages")
    is_framework = sys.platform == "darwin" and getattr(sys, "_framework", "")
    version = "" if is_framework else "%d.%d" % sys.version_info[:2]
    return os.path.join(_user_base, "lib", "python" + version, "site-packages")


def _use_own_user_site():
    """Puts the packages that pip installed for this worktree ahead of the user's."""
    sys.meta_path.insert(0, _PipWatcher())
    if not os.path.isdir(_user_site()):
        return
    before = list(sys.path)
    site.addsitedir(_user_site())
    first = next((at for at, entry in enumerate(before) if entry.endswith("-packages")), len(before))
    sys.path[:] = before[:first] + sys.path[len(before) :] + before[first:]


def _is_editable_hook(finder):
    module = getattr(finder, "__module__", "")
    return hasattr(finder, "find_spec") and "editable" in module.lower()


def _run_hidden_module():
    """This module hides any other sitecustomize, such as Debian's, so it runs that one."""
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec("sitecustomize", sys.path)
    if spec is not None:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


sys.path[:] = [_redirect(entry) for entry in sys.path if entry != os.path.dirname(__file__)]
if sys.version_info >= (3, 5):
    if _user_base and sys.prefix == sys.base_prefix:
        _use_own_user_site()
    sys.meta_path[:] = [_RedirectingFinder(hook) if _is_editable_hook(hook) else hook for hook in sys.meta_path]
    _run_hidden_module()
