"""Which calls change something. In doubt, a call is a change."""

import json
import re
from enum import IntEnum
from fnmatch import fnmatchcase
from functools import lru_cache

from eviction_planner.schemas.base import Json
from eviction_planner.schemas.settings import Settings


class Effect(IntEnum):
    READS = 0
    UNKNOWN = 1
    WRITES = 2


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READING = _words(
    "get read list search find fetch query lookup look view show describe inspect browse grep glob count retrieve "
    "calculate calculator think snapshot screenshot ls cat head tail wc rg nl pwd cd echo printf which tree stat diff "
    "sort uniq cut tr jq awk sed sleep true du df ps date log logs status blame select rev less basename dirname "
    "version help"
)
_WRITING = _words(
    "write edit create update delete remove cancel book send post put patch modify return exchange apply rename add "
    "set insert replace move upload publish deploy submit issue pay refund transfer close reopen assign approve reject "
    "mark save merge commit push pull rebase reset revert restore checkout stash install uninstall drop kill stop "
    "start restart comment rm rmdir mv cp mkdir touch chmod chown ln tee truncate"
)
_VERBS = _READING | _WRITING
_CONTROL = _words("for [ [[ test break continue exit export")
"""The shell's own, which change nothing outside it."""
_GROUPS = _words("issue")
"""After a program's name these are nouns, as in `gh issue list`."""
_PLAIN_FILTERS = _words("sed awk find sort")
"""They only read, unless one of `_WRITING_OPTIONS` is given."""
_WRITING_OPTIONS = re.compile(r" (?:-i|--in-place|-delete|-exec|-o)\b")
_WRITING_METHOD = re.compile(r" (?:-X|--request|--method) ?(?:POST|PUT|PATCH|DELETE)\b")
_COMMAND_KEYS = ("command", "cmd", "commands", "script", "keystrokes")
_VERB_KEYS = ("action", "operation", "method", "tool_name")

_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_HEREDOC = re.compile(r"<<-? ?['\"]?(\w+)['\"]?([^\n]*)\n.*?(?:\n\s*\1\b|\Z)", re.DOTALL)
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*+\"""", re.DOTALL)
_SUBSTITUTION = re.compile(r"\$\(|`")
_SEPARATOR = re.compile(r"&&|\|\|?|[;\n`]|\$\(")
_PREAMBLE = re.compile(r"(?:[\s({]|\w+=\S*|(?:sudo|time|xargs|if|elif|while|until|do|then|else|done|fi)\b)*")
_REDIRECTION = re.compile(r"(?<![<=-])>>?(?!&| ?/dev/null|>)")
_SUBCOMMAND_WORDS = 3


def is_change(tool: str, arguments: str, settings: Settings) -> bool:
    return effect_of(tool, arguments, settings) > Effect.READS


def effect_of(tool: str, arguments: str, settings: Settings) -> Effect:
    """`tool` is empty for an action that the model wrote as text."""
    for patterns, effect in ((settings.write_tools, Effect.WRITES), (settings.read_tools, Effect.READS)):
        if any(fnmatchcase(tool, pattern) for pattern in patterns):
            return effect
    if (named := _of_name(tool)) != Effect.UNKNOWN:
        return named
    if command := command_in(tool, arguments):
        return max((effect for _, effect in simple_commands(command)), default=Effect.UNKNOWN)
    verb = re.search(rf"""["'](?:{"|".join((*_VERB_KEYS, "command"))})["']: ?["']([\w.-]+)["']""", arguments[:500])
    return _of_name(verb[1]) if verb else Effect.UNKNOWN


def members_of(arguments: str) -> Json:
    try:
        parsed = json.loads(arguments) if arguments.startswith("{") else None
    except ValueError, RecursionError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def command_in(tool: str, arguments: str) -> str:
    """The shell command that a call runs, or empty."""
    if not tool and not arguments.startswith(("{", "<", "Action")):
        return arguments.removesuffix("```")
    if not any(f'"{key}"' in arguments for key in _COMMAND_KEYS):
        return ""
    members = members_of(arguments)
    members = inner if isinstance(inner := members.get("action"), dict) else members
    match next((members[key] for key in _COMMAND_KEYS if key in members), None):
        case [str(), "-c" | "-lc", str(command)] | str(command):
            return command
        case list(parts):
            return ("\n" if "commands" in members else " ").join(map(str, parts))
    return ""


def simple_commands(command: str) -> list[tuple[str, Effect]]:
    """Each command of a shell line, without what it quotes, and what it does."""
    bare = _HEREDOC.sub(r"\2", command) if "<<" in command else command
    bare = _QUOTED.sub(lambda quoted: "; ? ;" if _runs_inside(quoted[0]) else '""', bare)
    parts = (part[match.end() :].strip() for part in _SEPARATOR.split(bare) if (match := _PREAMBLE.match(part)))
    return [(part, _of_command(part)) for part in parts if part.strip(')}"') and not part.startswith("#")]


def _runs_inside(quoted: str) -> bool:
    return quoted.startswith('"') and bool(_SUBSTITUTION.search(quoted))


def _of_command(command: str) -> Effect:
    program, *rest = command.split()
    if _REDIRECTION.search(command) or _WRITING_METHOD.search(command):
        return Effect.WRITES
    if program in _CONTROL:
        return Effect.READS
    if program in _PLAIN_FILTERS and _WRITING_OPTIONS.search(command):
        return Effect.WRITES if program == "sed" else Effect.UNKNOWN
    subcommands = [
        word for word in rest[:_SUBCOMMAND_WORDS] if word[0].isalpha() and "/" not in word and "." not in word
    ]
    verbs = (_of_name(word) for word in (program.rpartition("/")[2], *subcommands) if word not in _GROUPS)
    return next((effect for effect in verbs if effect != Effect.UNKNOWN), Effect.UNKNOWN)


@lru_cache(maxsize=4096)
def _of_name(name: str) -> Effect:
    """Its first verb decides, as in `get_refund` and `refund_order`, unless it joins two, as in `get_or_create`."""
    words = [word.lower() for word in _NAME_WORD.findall(name[-200:].rpartition("__")[2])]
    verbs = [Effect.WRITES if word in _WRITING else Effect.READS for word in words if word in _VERBS]
    if not verbs:
        return Effect.UNKNOWN
    return max(verbs) if "and" in words or "or" in words else verbs[0]
